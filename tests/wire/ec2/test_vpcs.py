"""A VPC of one's own, through boto3."""

from tests.wire.ec2.rig import refused, where


def test_a_network_is_built_launched_into_and_taken_apart_in_order(aws):
    ec2 = aws.ec2
    vpc = {"VpcId": ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]}
    made = ec2.create_internet_gateway()["InternetGateway"]
    gateway = {"InternetGatewayId": made["InternetGatewayId"]}
    table = {"RouteTableId": ec2.create_route_table(**vpc)["RouteTable"]["RouteTableId"]}
    route = {**table, "DestinationCidrBlock": "0.0.0.0/0"}
    with refused("InvalidParameterValue"):
        ec2.create_route(**route, GatewayId=made["InternetGatewayId"])
    ec2.attach_internet_gateway(**gateway, **vpc)
    ec2.create_route(**route, GatewayId=made["InternetGatewayId"])
    subnet = {"SubnetId": ec2.create_subnet(**vpc, CidrBlock="10.1.0.0/20")["Subnet"]["SubnetId"]}
    for block, code in (("10.1.8.0/24", "Conflict"), ("10.2.0.0/24", "Range")):
        with refused(f"InvalidSubnet.{code}"):
            ec2.create_subnet(**vpc, CidrBlock=block)
    association = ec2.associate_route_table(**table, **subnet)["AssociationId"]

    ids = aws.launch(**subnet)
    ec2.modify_subnet_attribute(**subnet, MapPublicIpOnLaunch={"Value": True})
    ids += aws.launch(**subnet)
    aws.skip(60)
    assert ["PublicIpAddress" in it for it in aws.instances()] == [False, True]
    (group,) = ec2.describe_security_groups(**where(**{"vpc-id": [vpc["VpcId"]]}))["SecurityGroups"]
    assert aws.instances()[0]["SecurityGroups"][0]["GroupId"] == group["GroupId"]

    ec2.terminate_instances(InstanceIds=ids)
    deletes = [
        (ec2.delete_route_table, table),
        (ec2.delete_subnet, subnet),
        (ec2.delete_internet_gateway, gateway),
        (ec2.delete_vpc, vpc),
    ]
    for delete, what in deletes:
        with refused("DependencyViolation"):
            delete(**what)
    aws.skip(60)
    ec2.delete_route(**route)
    ec2.disassociate_route_table(AssociationId=association)
    ec2.detach_internet_gateway(**gateway, **vpc)
    for delete, what in deletes:
        delete(**what)
    with refused("InvalidVpcID.NotFound"):
        ec2.describe_vpcs(VpcIds=[vpc["VpcId"]])
    (left,) = ec2.describe_security_groups(GroupNames=["default"])["SecurityGroups"]
    assert left["VpcId"] == ec2.describe_vpcs()["Vpcs"][0]["VpcId"]


def test_a_groups_name_is_unique_only_within_its_vpc(aws):
    vpc_id = aws.ec2.create_vpc(CidrBlock="10.1.0.0/16")["Vpc"]["VpcId"]
    group = {"GroupName": "web", "Description": "web"}
    first = aws.ec2.create_security_group(**group)["GroupId"]
    aws.ec2.create_security_group(**group, VpcId=vpc_id)
    with refused("InvalidGroup.Duplicate"):
        aws.ec2.create_security_group(**group)
    assert aws.ec2.delete_security_group(GroupName="web")["GroupId"] == first
    with refused("DependencyViolation"):
        aws.ec2.delete_vpc(VpcId=vpc_id)
