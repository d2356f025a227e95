"""A live run's recording, and `simkit compare`."""

import json

import httpx
import pytest
from typer.testing import CliRunner

from simkit.adapters import AdapterSettings
from simkit.certify.recording.file import read_recording
from simkit.certify.recording.ownership import HIDDEN
from simkit.certify.recording.recorder import Recorder
from simkit.certify.recording.replies import Replies
from simkit.certify.tap import Overheard
from simkit.cli.app import make_app
from simkit.fakes.model import load_model
from simkit.ports import MachinePort, MachineSpec, NotFound
from simkit.wire import Response
from simkit.wire.server import Server
from tests.certify.rig import EXAMPLE, ROOT, SIZE, TinyCloud

TOKEN, NOTEBOOK, THEIRS = "tiny-live-0c9d2e71", "jt-5be1a7c3d9", "their-password"
CONFIG = f"""format = 1
target = {{{{ url = "{{url}}/tiny-cloud" }}}}
resource = {{{{ size = "{SIZE}", image = "linux", usd_per_hour = 0 }}}}
deadlines = {{{{ visibility_delay_s = 0.05, late_apply_s = 0.05, poll_s = 0.02 }}}}
"""


class Service(TinyCloud.simulated_by):
    """It numbers its boxes in its own way, and shows secrets."""

    async def handle(self, request):
        response = await super().handle(
            type(request)(
                **vars(request)
                | {
                    "path": request.path.replace("/box-90", "/m-"),
                    "query_string": request.query_string.replace("box-90", "m-"),
                }
            )
        )
        secrets = {"jupyter_token": NOTEBOOK, "env": {"DB": THEIRS}, "echo": TOKEN}
        more = f'"extras":{json.dumps(secrets)},"plan"'.encode()
        response.body = response.body.replace(b'"m-', b'"box-90').replace(b'"plan"', more)
        return response


class Planted(TinyCloud.simulated_by):
    async def handle(self, request):
        response = await super().handle(request)
        response.body = response.body.replace(b'"down"', b'"stopped"')
        return response

    def failure(self, request, error):
        return Response(410) if isinstance(error, NotFound) else super().failure(request, error)


def simkit(*words):
    return CliRunner().invoke(make_app(words[:1]), [*map(str, words)])


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    with (
        Server(load_model(), vendors=[Service], time_scale=300) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        theirs = MachineSpec("production", SIZE, "linux")
        server.run(lambda world: world.services.truth(MachinePort).create(theirs))
        patch.setenv("TINY_CLOUD_TOKEN", TOKEN)
        (folder / "c.toml").write_text(CONFIG.format(url=server.url))
        only = ("--only", "*.off-and-on", "--only", "*.destroy.is-safe-to-repeat")
        done = simkit(
            "certify", EXAMPLE, "--live", "--config", folder / "c.toml", "--out", folder, *only
        )
    (path,) = folder.glob("exchanges-*.jsonl")
    assert f"simkit compare {path}" in done.stdout
    return path


def differences(*words):
    done = simkit("compare", *words, "--json")
    found = [it["id"] for it in json.loads(done.stdout)["differences"] if not it["ignored"]]
    assert done.exit_code == bool(found)
    return found


def test_a_recording_holds_no_secret_and_only_its_owner_can_read_it(recording):
    text = recording.read_text()
    assert "<secret-1>" in text and not [it for it in (TOKEN, NOTEBOOK, THEIRS) if it in text]
    assert "production" not in text and '"boxes":[{' in text
    assert recording.stat().st_mode & 0o077 == 0


def test_a_run_that_is_killed_leaves_no_row_of_a_stranger(recording, tmp_path):
    header, path = read_recording(recording)[0], tmp_path / "exchanges"
    adapter = TinyCloud(AdapterSettings("http://127.0.0.1", TOKEN))
    theirs, own, plans = {"name": "production"}, {"name": f"{header.prefix}a"}, [{"gpus": 8}]
    request = httpx.Request("GET", "http://127.0.0.1/boxes")
    recorder = Recorder(path, header, adapter, str)
    for reply in ({"plans": plans}, {"boxes": [theirs]}, {"boxes": [theirs, own]}):
        recorder.note(Overheard(request, 200, httpx.Headers(), body=json.dumps(reply).encode()))
        assert "production" not in path.read_text()
    replies = [it.reply for it in read_recording(path)[1]]
    assert replies == [{"plans": plans}, {"boxes": []}, {"boxes": [own]}]


def recorded(recording, path, *exchanges):
    """The exchanges in the file, for each (path, sent, reply). OWN is the run's prefix."""
    header = read_recording(recording)[0]
    recorder = Recorder(path, header, TinyCloud(AdapterSettings("http://127.0.0.1", TOKEN)), str)
    for route, *bodies in exchanges:
        sent, reply = (json.dumps(it).replace("OWN", header.prefix).encode() for it in bodies)
        request = httpx.Request("POST", f"http://127.0.0.1{route}", content=sent)
        recorder.note(Overheard(request, 200, httpx.Headers(), body=reply))
    return read_recording(path)[1]


def test_a_list_that_is_not_the_runs_keeps_its_fields_and_no_text(recording, tmp_path):
    row = {
        "id": 7,
        "name": "office",
        "imageID": "acme/payroll",
        "groups": ["finance"],
        "labels": {"falcon": "yes"},
        "fields": {"f:acme.example/falcon": {}},
    }
    reply = {"filter": "OWN", "next": "/keys?tag=OWN", "keys": [row], "buckets": ["payroll"]}
    own = {"box": {"meta": {"name": "OWNa"}, "networks": [{"type": "public"}]}}
    keys, box = recorded(recording, tmp_path / "it", ("/keys", None, reply), ("/box", None, own))
    assert keys.reply["keys"] == [dict.fromkeys(row, HIDDEN) | {"id": 7, "groups": [HIDDEN]}]
    assert keys.reply["buckets"] == [HIDDEN]
    assert box.reply["box"]["networks"] == [{"type": "public"}]


def test_text_that_the_run_goes_on_to_send_is_kept(recording, tmp_path):
    sent = {"plan": "big", "ssh_key_names": ["ci"], "tags": [{"key": "team", "value": "OWNa"}]}
    plans, create, _ = recorded(
        recording,
        tmp_path / "it",
        ("/plans", None, {"plans": [{"slug": "big"}, {"slug": "small"}]}),
        ("/boxes", sent, {"made": ["box one"]}),
        ("/boxes/box%20one", None, None),
    )
    assert plans.reply == {"plans": [{"slug": "big"}, {"slug": HIDDEN}]}
    assert create.reply == {"made": ["box one"]}
    assert (create.json["ssh_key_names"], create.json["tags"][0]["key"]) == (["ci"], "team")


def test_a_hidden_catalog_is_compared_by_its_fields_and_its_ids_are_followed():
    real = [{"id": 7, "name": HIDDEN, "usd": 1}, {"id": 8, "name": "big", "usd": 2}]
    fake = [{"id": 1, "name": "big", "usd": 3}, {"id": 2, "name": "tiny"}, {"id": 3, "name": "mid"}]
    replies = Replies("sk-1-")
    assert list(replies.mismatches(real, fake)) == []
    assert replies.translated({"image_id": 8}) == {"image_id": 1}
    assert [it[:2] for it in replies.mismatches(real[:1], fake[1:])] == [("missing", "[].usd")]


def test_a_hidden_field_that_the_fake_lacks_is_missing():
    found = Replies("sk-1-").mismatches([{"id": 7, "about": HIDDEN}], [{"id": 1}])
    assert [it[:2] for it in found] == [("missing", "[].about")]


def test_ids_timing_and_strangers_are_no_differences_and_a_field_is_one(recording):
    places = ["GET /boxes .boxes[].extras", "GET /boxes/* .extras", "POST /boxes .extras"]
    assert differences(recording) == [f"{place} missing" for place in places]
    assert differences(recording, "--ignore", "*.extras missing") == []


def test_differences_that_are_planted_in_the_fake_are_reported(recording):
    found = differences(recording, "--vendor", f"{__name__}:Planted", "--ignore", "*.extras *")
    assert {"GET /boxes/* .state state", "DELETE /boxes/* 404/410 status"} <= set(found)


def test_the_first_format_opens_and_a_last_line_that_was_cut_short_is_dropped(tmp_path):
    text = (ROOT / "tests/samples/certify/exchanges-v1.jsonl").read_text()
    (tmp_path / "cut").write_text(text + '{"clause":')
    assert [it.method for it in read_recording(tmp_path / "cut")[1]] == ["POST", "GET"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format":1', '"format":2', "has format 2"),
        ('"path":"/boxes"', '"path":"@elsewhere"', "line 2"),
        ('"prefix"', '"other"', "is not a recording"),
    ],
)
def test_a_bad_file_is_bad_input(old, new, words, tmp_path):
    text = (ROOT / "tests/samples/certify/exchanges-v1.jsonl").read_text()
    (tmp_path / "bad").write_text(text.replace(old, new))
    done = simkit("compare", tmp_path / "bad")
    assert done.exit_code == 2 and words in done.stderr
