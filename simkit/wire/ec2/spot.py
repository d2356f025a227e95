"""Spot requests, and the interruption of their instances."""

from __future__ import annotations

from datetime import UTC, datetime

from simkit.wire.ec2.actions import Call, action, refuse_unmodelled
from simkit.wire.ec2.instance import BY_THE_USER, Instance
from simkit.wire.ec2.kinds import SPOT_REQUEST
from simkit.wire.ec2.launch import Order
from simkit.wire.ec2.listing import describes
from simkit.wire.ec2.protocol import AwsError, Record, invalid, required
from simkit.wire.ec2.tag_lists import tags_for

_INTERRUPTED = "Server.SpotInstanceShutdown"
_UNFULFILLED = {
    "SpotMaxPriceTooLow": "price-too-low",
    "InsufficientInstanceCapacity": "capacity-not-available",
}

describes(SPOT_REQUEST, "SpotInstanceRequests")


class SpotRequest:
    """It is in the inventory for as long as it may yet launch an instance."""

    def __init__(self, order: Order, tags: list[Record]) -> None:
        self._order, self._region, options = order, order.region, order.spot_options
        self._vendor, self._model = order.region.account.vendor, order.region.account.model
        self._instance: Instance | None = None
        self.is_persistent = options.get("SpotInstanceType") == "persistent"
        self._stops = options.get("InstanceInterruptionBehavior", "terminate") != "terminate"
        echoed = ("ImageId", "InstanceType", "KeyName", "Placement", "SubnetId")
        self.record: Record = {
            "Type": "persistent" if self.is_persistent else "one-time",
            "InstanceInterruptionBehavior": "terminate",
            **options,
            "SpotPrice": options.get("MaxPrice") or f"{order.hardware.usd_per_hour:.6f}",
            "ProductDescription": "Linux/UNIX",
            "CreateTime": self._region.account.date(),
            "LaunchSpecification": {name: order.given.get(name) for name in echoed},
            "Tags": tags,
            "request": self,
        }
        self._region.add(SPOT_REQUEST, self.record)
        self._set("open", "pending-evaluation")
        if "ValidUntil" in options:
            end = datetime.fromisoformat(options["ValidUntil"])
            left = end.replace(tzinfo=end.tzinfo or UTC) - self._vendor.date_at(self._vendor.now)
            self._vendor.after(max(0, left.total_seconds()), self.cancel)

    def take(self, instance: Instance) -> None:
        self._instance = instance
        instance.record["SpotInstanceRequestId"] = self.record["SpotInstanceRequestId"]
        instance.watchers.append(self._follow)
        instance.rental.on_preemption = lambda: self._give_notice(instance)
        self.record |= {"InstanceId": instance.id, "LaunchedAvailabilityZone": self._order.zone}
        self._set("active", "fulfilled")

    def fulfil(self, has_capacity: bool = True) -> None:
        """An open request keeps trying."""
        order, stopped = self._order, self._instance
        if self.record["State"] != "open":
            return
        try:
            if stopped is None:
                self.take(order.launch(1, 1, has_capacity)[0])
                return
            stopped.check_can_start()
            stopped.start()
        except AwsError as error:
            self._reopen(_UNFULFILLED.get(error.code, "constraint-not-fulfillable"))

    def cancel(self) -> None:
        """A running instance runs on, and a stopped one is terminated."""
        instance = self._instance
        if self.record["State"] in ("closed", "cancelled"):
            return
        runs = instance is not None and instance.state() in ("pending", "running")
        code = "request-canceled-and-instance-running" if runs else "canceled-before-fulfillment"
        self._set("cancelled", code)
        if instance is not None and not runs:
            instance.terminate()

    def _give_notice(self, instance: Instance) -> str:
        verb = "stop" if self._stops else "termination"
        self._set(self.record["State"], f"marked-for-{verb}")
        self._vendor.after(self._model.spot_notice_s, lambda: self._interrupt(instance))
        return f"is marked for {verb} in {self._model.spot_notice_s:g} s, as a spot instance"

    def _interrupt(self, instance: Instance) -> None:
        if instance.state() not in ("pending", "running"):
            return
        if self._stops:
            instance.stop(_INTERRUPTED)
        else:
            instance.terminate("Server.SpotInstanceTermination")

    def _follow(self) -> None:
        instance = self._instance
        assert instance is not None
        cause = "by-user" if instance.reason == BY_THE_USER else "no-capacity"
        code = f"instance-{'terminated' if instance.has_ended else 'stopped'}-{cause}"
        self._instance = None if instance.has_ended else instance
        if self.record["State"] == "cancelled":
            self._set("cancelled", code)
        elif instance.reason is None:
            self._set("active", "fulfilled")
        elif self.is_persistent and (instance.has_ended or instance.reason == _INTERRUPTED):
            self._reopen(code)
        else:
            self._set("closed" if instance.has_ended else "disabled", code)

    def _reopen(self, code: str) -> None:
        self._set("open", code)
        self._vendor.after(self._model.replace_s, self.fulfil)

    def _set(self, state: str, code: str) -> None:
        status = {"Code": code, "Message": code, "UpdateTime": self._region.account.date()}
        self.record |= {"State": state, "Status": status}
        if state == "open" or (self.is_persistent and state != "cancelled"):
            self._region.enter(SPOT_REQUEST, self.record)
        else:
            self._region.withdraw(SPOT_REQUEST, self.record)


def launch(order: Order, least: int, most: int, has_capacity: bool) -> list[Instance]:
    """As `Order.launch`, with a request behind each spot instance."""
    tags = tags_for(SPOT_REQUEST, order.given)
    instances = order.launch(least, most, has_capacity)
    for instance in instances if order.is_spot else ():
        SpotRequest(order, tags).take(instance)
    return instances


@action("RequestSpotInstances", as_call="create")
def request_instances(call: Call) -> Record:
    given, count = call.given, call.given.get("InstanceCount", 1)
    refuse_unmodelled(given, call.action, "ValidFrom", "BlockDurationMinutes", "LaunchGroup")
    if count < 1:
        raise invalid("InstanceCount must be 1 or more")
    names = {"SpotPrice": "MaxPrice", "Type": "SpotInstanceType"}
    kept = (*names, "InstanceInterruptionBehavior", "ValidUntil")
    options = {names.get(name, name): given[name] for name in kept if name in given}
    market = {"InstanceMarketOptions": {"MarketType": "spot", "SpotOptions": options}}
    order = Order(call.region, required(given, "LaunchSpecification") | market)
    if count * order.hardware.vcpus > max(call.region.account.model.spot_vcpu_quotas.values()):
        raise AwsError("MaxSpotInstanceCountExceeded", "Max spot instance count exceeded")
    tags = tags_for(SPOT_REQUEST, given)
    requests = [SpotRequest(order, tags) for _ in range(count)]
    # The reply is from before any is fulfilled, so it names no instance.
    reply = {"SpotInstanceRequests": [dict(request.record) for request in requests]}
    for request in requests:
        request.fulfil(call.has_capacity)
    return reply


@action("CancelSpotInstanceRequests")
def cancel_requests(call: Call) -> Record:
    records = [call.region.get(SPOT_REQUEST, id) for id in call.given["SpotInstanceRequestIds"]]
    for record in records:
        record["request"].cancel()
    return {"CancelledSpotInstanceRequests": records}
