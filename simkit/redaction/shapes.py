"""Tells a credential by its name, its look, or its place in a URL or header."""

import itertools
import re
from collections.abc import Iterator

Span = tuple[int, int]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"\w*(?:token|secret|password|passwd|passphrase|credential|cookie)s?"
    r"|(?:api|app|access|secret|private|auth|license|master)?keys?"
    r"|pass|pwd|pw|pat|auth|authorization|bearer|jwt|sig|signature|salt|creds|dsn|webhook|sessionid"
)
# A name that ends so says where a credential is, or what it is like.
_ABOUT_A_SECRET = re.compile(
    "file|path|dir|sock|names?|user|username|type|method|mode|id|host|region|prefix|header|env|var"
    "|variable|ref|ttl|seconds|length|algorithm|provider|backend|scope|audience|issuer|domain"
)
_HARMLESS_KIND = re.compile(
    "page|next|after|continuation|idempotency|client(?= token)|fencing|lease|lock|cache|sort"
    "|partition|public|tag|label|object|model|routing|primary|max|replay"
)
_COMMON = re.compile(
    r"(?i)(?:(?:true|false|none|null|yes|no|on|off|enabled|disabled|default|required|optional"
    r"|undefined|unset|unused|missing|dummy|fake|test|testing|example|placeholder|changeme|password"
    r"|secret|token|api|key|admin|root|postgres|localhost|local|development|staging|production"
    r"|simkit|simulated|redacted|secure|bearer|basic|x|\d|\*)[-_. ]?){0,4}"
)
_TEMPLATE = re.compile(r"[{<$]|%[s(]|\[secure\]")
_ISSUED = re.compile(
    r"(?<![\w-])(?:(?:rpa|do[opr]_v1|gh[pousr]|github_pat|hf|[sr]k_live)_|(?:glpat|xox[abprs]|sk)-"
    r"|AKIA|ASIA|AIza|eyJ[\w-]{8,}\.)(?=[\w.-]*?[A-Za-z0-9]{16})(?=[\w.-]*[A-Z\d])[\w.-]*[\w-]"
)
_URL = re.compile(r"(?:://|(?<=url: )(?=/))(?:[^\s'\"\\<]|<secret[:\w]*>)+")
_USERINFO = re.compile(r"://(?:([^\s/:@'\"]*):(?!\d+/)([^\s/\"]+)|([^\s/:@'\"]+))@(?=[\w\[/])")
_PARAMETER = re.compile(r"(?:[?&#;]|%3F|%26)([\w.-]{1,40})(?:=|%3D)([^\s&#;'\"\\<>]*[\w=%/+-])")
_WEBHOOK = re.compile(
    r"/(?:services/T\w+/B\w+/|webhooks/\d+/|IncomingWebhook/|bot(?=\d+(?::|%3A)))([\w:%-]*[\w-])"
)
_SEGMENT = re.compile(r"(?<=[^/]/)[\w=@%~+-]{16,}(?![^/?#),.:;\]>])")
_QUOTE = r"\\*['\"]"
_SCHEME = r"(?:bearer|basic|token|digest|apikey|key|bot|negotiate|aws4-hmac-sha256) +"
_HEADER = re.compile(
    r"(?i)(?<![\w-])((?:proxy-|http_)?authorization|(?:set-)?cookie"
    r"|(?:\w{1,20}-){1,4}(?:key|apikey|token|secret|password|auth|signature))"
    rf"(?:{_QUOTE}\]?\s*[:=,]|[:=])[ \t]*(?:[bfu]?({_QUOTE}))?({_SCHEME})?"
    r"(?=((?:\w+=\\*\"[^\"\n]*\"|[^'\"\\\r\n])+))"
)
_ATTRIBUTE = re.compile(r"[a-z_]+(?:\.[a-z_]+)+")
_BEARER = re.compile(r"\b(?:Bearer|Basic)(?: |%20)([\w.~+/=-]{7,}[\w=])")
_SETTING = re.compile(
    rf"(?<![\w-])(?:--([\w-]{{2,40}})[ =]|([A-Za-z][\w-]{{1,60}})(?:{_QUOTE}\]?)? ?[:=] ?)"
    rf"(?=b?{_QUOTE}([^'\"\\\s]+)|([^\s'\"\\,;&()\[\]{{}}]+)(?![^\s'\"\\,;&)\]}}]))"
)
_LOGIN = re.compile(r"(?<!\S)(?:-u|--user)[ =]'?[^\s:']*:(?!\d+\b)([^\s']+)")


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def is_secret_name(name: str) -> bool:
    parts = words(name)
    if parts[-3:] == ["access", "key", "id"] or parts[-2:] == ["secret", "id"]:
        return True
    if not parts or name == "PWD" or _ABOUT_A_SECRET.fullmatch(parts[-1]):
        return False
    return any(
        _SECRET_WORD.fullmatch(word)
        and not (word.startswith(("key", "token")) and _is_harmless_kind(before, word))
        for before, word in itertools.pairwise(["", *parts])
    )


def _is_harmless_kind(before: str, word: str) -> bool:
    found = _HARMLESS_KIND.match(f"{before} {word}")
    return found is not None and found[0] == before


def is_common(value: str) -> bool:
    return _COMMON.fullmatch(value) is not None


def is_distinctive(value: str) -> bool:
    """Whether it can be looked for everywhere without hitting ordinary text."""
    shortest = 8 if value.isalpha() or not re.search("[A-Za-z]", value) else 6
    return len(value) >= shortest and not is_common(value)


def is_mixed(value: str) -> bool:
    """Letters with digits, or capitals in mid-word: no word of a sentence is like that."""
    return bool(re.search(r"[A-Za-z]\d|\d[A-Za-z]|[a-z][A-Z]|[A-Z]{6}", value))


def _is_random(value: str) -> bool:
    """Ids and digests keep to one case, and names change case only between words."""
    for run in re.findall(r"[A-Za-z0-9]{12,}", value):
        kinds = [(letter.isupper(), letter.isdigit()) for letter in run]
        changes = sum(one != other for one, other in itertools.pairwise(kinds))
        if run not in (run.lower(), run.upper()) and (
            changes > 0.45 * len(run) or (len(run) >= 24 and len(set(kinds)) == 3)
        ):
            return True
    return False


def _is_literal(value: str) -> bool:
    return not (is_common(value) or _TEMPLATE.match(value))


def in_urls(text: str, *, is_secret: bool = False) -> Iterator[Span]:
    """`is_secret` says that the URL is known to hold one, so any long segment is suspect."""
    for found in _USERINFO.finditer(text):
        if found[2] and not _TEMPLATE.match(found[2]):
            yield found.span(2)
        user = 1 if found[2] else 3
        if len(found[user]) >= (16 if found[2] else 8) and is_mixed(found[user]):
            yield found.span(user)
    for found in _PARAMETER.finditer(text):
        name, value = found[1].lower(), found[2]
        if name in ("key", "code"):
            if len(value) >= 8 and is_mixed(value) and not re.search(r"[/.]|%2F.*\.", value):
                yield found.span(2)
        elif is_secret_name(found[1]) and _is_literal(value):
            yield found.span(2)
    yield from (found.span(1) for found in _WEBHOOK.finditer(text))
    for url in _URL.finditer(text):
        is_hook = is_secret or re.search(r"(?i)(?:\b|web)hooks?(?:b2)?\b|-ping\.", url[0])
        path = url[0].partition("?")[0]
        for found in _SEGMENT.finditer(path):
            if is_mixed(found[0]) if is_hook else len(found[0]) >= 20 and _is_random(found[0]):
                yield url.start() + found.start(), url.start() + found.end()


def in_headers(text: str) -> Iterator[Span]:
    for found in _HEADER.finditer(text):
        name, quote, scheme, value = found.groups()
        is_cookie = name.lower().endswith("cookie")
        if not (is_cookie or re.match(r"\w+=[^=\s]", value)):
            value = re.split(r"[\s,;)}\]]", value)[0]
        if is_cookie:
            is_meant = "=" in value and not _TEMPLATE.match(value.partition("=")[2])
        else:
            is_header = name.lower().startswith("x-") or name.lower().endswith("authorization")
            is_meant = bool(scheme or (quote and is_header)) or is_mixed(value)
            is_meant |= is_header and bool(re.search(r"\w[-_]\w", value))
            # In a line of source, an unquoted `settings.api_key` only says where one comes from.
            is_meant &= bool(quote or scheme) or not _ATTRIBUTE.fullmatch(value)
        if is_meant and is_secret_name(name) and _is_literal(value):
            yield found.start(4), found.start(4) + len(value.rstrip())
    yield from (found.span(1) for found in _BEARER.finditer(text) if is_mixed(found[1]))
    yield from (found.span() for found in _ISSUED.finditer(text))


def in_settings(text: str) -> Iterator[Span]:
    """As in `password='x'` or `--api-key x`."""
    for found in _SETTING.finditer(text):
        name, group = found[1] or found[2], 3 if found[3] else 4
        value, parts = found[group], words(name)
        if not (parts and _SECRET_WORD.fullmatch(parts[-1]) and is_secret_name(name)):
            continue
        if value.startswith(("/", "./", "~", "sk1_")) or "://" in value:
            continue
        if parts[-1].startswith("passw") or found[1] or parts[-2:] == ["api", "key"]:
            is_meant = is_mixed(value) or bool(found[3] or (found[1] and "." not in value))
        else:
            # A key may be a dictionary's, and a token a lock's.
            is_meant = _is_random(value) or (len(parts) > 1 and len(value) > 11 and is_mixed(value))
        is_a_name = re.fullmatch(r"(?:\w+\.)?[A-Z]+(?:_[A-Z]+)+", value)
        if is_meant and is_distinctive(value) and _is_literal(value) and not is_a_name:
            yield found.span(group)
    yield from (found.span(1) for found in _LOGIN.finditer(text) if _is_literal(found[1]))
