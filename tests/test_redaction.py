"""What counts as a credential in a text, and what does not."""

import base64
import json
import random
import traceback
from urllib.parse import quote

import pydantic
import pytest

from simkit.engine import plain, token
from simkit.engine.outcome import Finding, Outcome, StoryLine
from simkit.errors import InputError
from simkit.redaction import environment, redact
from simkit.report.results import ScenarioResult

KEY = "zq7Lm2Xw9Rt4Vb8Nc3Hd6Jf1Kg5Ps0Ye"
ODD = "p@ss/w0rd+'\"\\é&x9"
HEX = "9f86d081884c7d659a2feaa0c55ad015"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The .env files of one test are not the next one's.
    monkeypatch.setattr(environment, "_opened", set())
    monkeypatch.setattr(environment, "_folders", set())


def basic(pair):
    return base64.b64encode(pair.encode()).decode()


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:{}@db.test:5432/fleet",
        "redis://:{}@cache.test/0",
        "https://{}@git.test/lab/llm.git",
        "for url 'https://api.test/graphql?api_key={}'",
        "GET /v1/jobs?limit=5&access_token={}&page=2",
        "https://maps.test/v1?key={}",
        "https://s3.test/w.bin?X-Amz-Signature={}&X-Amz-Expires=60",
        "https://hooks.slack.com/services/T01AB/B02CD/{}",
        "POST /services/T01AB/B02CD/{}: 200",
        "https://discord.com/api/webhooks/1234567/{}",
        "https://lab.webhook.office.com/webhookb2/a@b/IncomingWebhook/{}/c",
        "https://hooks.chat.test/{}",
        "Authorization: Bearer {}",
        "Authorization: {}\r\nHost: api.test",
        "Headers({{'authorization': 'Token {}', 'accept': '*/*'}})",
        "[(b'X-Api-Key', b'{}'), (b'Host', b'api.test')]",
        '{{\\"X-Auth-Token\\": \\"{}\\"}}',
        'headers["PRIVATE-TOKEN"] = "{}"',
        "Cookie: theme=dark; sid={}",
        "{{'set-cookie': 'sid={}; HttpOnly'}}",
        'Authorization: Digest username="u", response="{}"',
        "Settings(api_key='{}', region='eu')",
        "deploy --api-key {} --size 2",
        "curl -u app:{} api.test",
    ],
)
@pytest.mark.parametrize("secret", [KEY, HEX])
def test_a_credential_is_known_by_its_place(text, secret):
    hidden = redact(text.format(secret))
    assert secret[:6] not in hidden and secret[-6:] not in hidden
    assert hidden.startswith(text.format(secret)[:5]) and redact(hidden) == hidden


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (f"https://t.test/bot12345:{KEY}/send", "https://t.test/bot<secret>/send"),
        (f"https://chat.test/in/{KEY}.", "https://chat.test/in/<secret>."),
        (f"retries exceeded with url: /in/{KEY} (", "retries exceeded with url: /in/<secret> ("),
        ("amqp://app:p@ss@queue.test/", "amqp://app:<secret>@queue.test/"),
        (f"Authorization: Basic {basic('a:b')}", "Authorization: Basic <secret>"),
        (f"sent dop_v1_{HEX}.", "sent <secret>."),
    ],
)
def test_only_the_credential_goes(text, hidden):
    assert redact(text) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "create endpoint llm -> ep-3 (app.py:41), digest 9f86d081884c7d65",
        f"https://registry.test/v2/llm/manifests/sha256:{HEX}{HEX}",
        f"docker://registry.test:5000/llm@sha256:{HEX}",
        f"https://git.test/lab/llm/commit/{HEX}",
        "https://api.test/v2/volumes/506f78a4-e098-11e5-ad9f-000f53306ae1?page=2&per_page=20",
        "https://hub.test/meta-llama/Meta-Llama-3-70B-Instruct/StableDiffusionXLPipeline",
        f"https://api.test/list?page_token={KEY}&key=weights/v2.bin&tag_name=pool-1",
        "ssh://git@git.test/lab/llm.git and root@10.0.0.1",
        "/tmp/pytest-of-ci/pytest-12/test_token0/secrets/api_key.txt",
        'headers = {"Authorization": f"Bearer {key}", "X-Api-Key": settings.api_key}',
        "client = Client(api_key=os.environ['RUNPOD_API_KEY'], token=lease.token)",
        'url = f"https://api.test/graphql?api_key={key}"',
        "401 Authorization: header is missing. Basic authentication failed",
        f"Idempotency-Key: {KEY}, fencing token=17, key='model-a1'",
        "true, 1, dummy, postgres and api_key=dummy, waiting... done",
        "machines.create on /machines/7",
        token.encode(token.Token("a.py::b", None, "default", 0, {"n": 1}, (), (), 0, HEX)),
    ],
)
def test_ordinary_text_is_left_as_it_is(text, monkeypatch):
    variables = {"A_TOKEN": "true", "B_KEY": "1", "C_SECRET": "dummy", "PGPASSWORD": "postgres"}
    variables |= {"GIT_COMMIT": HEX, "TLS_KEY": "/tmp/pytest-of-ci", "DB_PASSWORD": "machines"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert redact(text) == text


@pytest.mark.parametrize(
    "form",
    [
        str,
        lambda it: repr(it)[1:-1],
        lambda it: repr(it.encode())[2:-1],
        lambda it: json.dumps(it)[1:-1],
        lambda it: repr(json.dumps(it)[1:-1])[1:-1],
        lambda it: quote(it, safe=""),
        lambda it: basic(f"app:{it}"),
        lambda it: basic(f"{it}:"),
    ],
)
@pytest.mark.parametrize(
    ("name", "value"),
    [("FLEET_PASSWORD", ODD), ("DATABASE_URL", f"postgres://app:{quote(ODD, safe='')}@db.test/x")],
)
def test_a_variable_is_known_in_any_form(form, name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert redact(f"refused ({form(ODD)}) twice") == "refused (<secret>) twice"


def test_what_is_left_of_a_value_that_was_cut_goes_too(monkeypatch):
    class Settings(pydantic.BaseModel):
        region: str

    monkeypatch.setenv("FLEET_TOKEN", KEY)
    monkeypatch.setenv("OTHER_TOKEN", HEX)
    with pytest.raises(pydantic.ValidationError) as invalid:
        Settings(first_of_two=KEY, second=HEX)
    assert "input_value={'first_of_two': '<secret>...<secret>'}" in redact(str(invalid.value))
    assert redact(f"assert '{KEY[:4]}...{KEY[-3:]}' == 1") == "assert '<secret>...<secret>' == 1"
    assert redact(f"sent {KEY[:9]}") == "sent <secret>"
    assert redact(f"- {KEY[10:25]} +") == "- <secret> +"


def test_env_files_above_the_folder_count_and_so_does_any_that_is_opened(tmp_path, monkeypatch):
    (tmp_path / ".env.local").write_bytes(b"\xff\nnot a line\nexport A_KEY='%s' # x" % KEY.encode())
    (tmp_path / "far").mkdir()
    (far := tmp_path / "far/prod.env").touch()
    (tmp_path / "project/.env").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    environment.watch()
    assert redact(f"{KEY} {HEX} eu-west-1a") == f"<secret> {HEX} eu-west-1a"
    far.write_text(f"B_SECRET={HEX}\nREGION=eu-west-1a")
    try:
        assert redact(f"{KEY} {HEX} eu-west-1a") == "<secret> <secret> eu-west-1a"
    finally:
        far.unlink()


def test_every_text_of_a_result_is_covered_by_what_one_of_them_shows():
    def result(it):
        line = StoryLine(1.5, "ci", f"sends {it}")
        finding = Finding("a:b:1p", "a", f"?token={it}", "", history=(line,), sources={"a:1": it})
        return ScenarioResult(f"t[{it}]", Outcome("fail", 3, "d1", (finding,), marks={it: 2}))

    assert redact(result(KEY)).as_json() == result("<secret>").as_json()


def test_an_error_keeps_its_type_and_loses_a_cause_that_shows_a_credential():
    error, harmless = InputError(f"cannot reach ?token={KEY}"), KeyError("region")
    error.__cause__ = ValueError(KEY)
    shown = traceback.format_exception(redact(error))
    assert shown == ["simkit.errors.InputError: cannot reach ?token=<secret>\n"]
    assert redact(harmless) is harmless


def test_a_token_names_a_variable_in_place_of_its_value(monkeypatch):
    def made(key, url, literal):
        values = [key, key.encode(), url, {"X-Api-Key": literal}, f"https://u:{literal}@a.test"]
        inputs = {"given": plain.encode(values), "password": "aB3generated"}
        return token.Token("a.py::b", None, {"note": key}, 0, inputs, (), (), 0, "")

    monkeypatch.setenv("FLEET_TOKEN", KEY)
    monkeypatch.setenv("DATABASE_URL", url := "postgres://app:hunter2x@db.test/x")
    text = token.encode(made(KEY, url, HEX))
    assert token.decode(text) == made(KEY, url, "<secret>")
    monkeypatch.delenv("FLEET_TOKEN")
    monkeypatch.delenv("DATABASE_URL")
    assert token.decode(text) == made("<secret:FLEET_TOKEN>", "<secret:DATABASE_URL>", "<secret>")


def test_a_token_cannot_ask_for_any_other_variable():
    asking = token.Token("a.py::b", None, "default", 0, {"n": "<secret:PATH>"}, (), (), 0, "")
    assert token.decode(token.encode(asking)) == asking


def test_a_known_value_goes_from_any_surroundings(monkeypatch):
    monkeypatch.setenv("FLEET_TOKEN", KEY)
    draw = random.Random(1)
    parts = [KEY, KEY, "://", "@", ":", "?token=", "...", "'", "\\", " ", "\ud800", "Cookie: ", "a"]
    for _ in range(300):
        assert KEY[8:16] not in redact("".join(draw.choices(parts, k=8)))


@pytest.mark.parametrize("secret", ["0x" + "f" * 8000, "Ab1" * 2500 + "Z"], ids=["run", "cycle"])
def test_a_long_credential_that_repeats_itself_is_masked_without_a_hang(secret):
    shown = redact(f"Authorization: Bearer {secret} was sent as {secret[3:99]}{secret} twice")
    assert secret[-30:] not in shown.partition(" as ")[0] and shown.endswith("> twice")
