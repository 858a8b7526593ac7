"""Flux's substitution grammar, compared with the real flux CLI."""

import random
import subprocess

import pytest

from reconciler.definitions.follow.envsubst import Undefined, substitute
from reconciler.model.errors import Unreadable
from sandbox.tools import ensure_tools

VARIABLES = {
    "v": "hello.World/a.b",
    "w": "aabAab",
    "e": "",
    "n": "2",
    "m": "-3",
    "g": "*.",
    "q": "a\\b$$c${v}",
    "u": "éßİǆ€Σ",
}
TABLE = r"""
    $v $ $$ $$$ $$$$ pa$$word $${v} $$${v} a$é${v} {v} } \${v} \\ ${v}${w} ${q} ${#v} ${#u} ${#e}
    ${x=d} ${x:=d} ${x:-d} ${e:-d} ${x:?d} ${x:+d} ${v:+d} ${x:-} ${x==} ${x:-a${v}b${w}} ${x:-$$}
    ${x:-$${v}} ${x:-${y:-${v}}} ${x:-{a}} ${x:-a\/b} ${v^} ${v^^} ${w,} ${v,,} ${v,^} ${u^^}
    ${u,,} ${u^} ${e^} ${v:2} ${v:2:3} ${v:99} ${v:2:99} ${v:${m}} ${v:${m}:2} ${v:a} ${v:1:a}
    ${v:1:::2} ${v:${n}:${n}} ${u:2:2} ${u:0:1}${u:1} ${v:99999999999999999999} ${v:1:+2} ${v:002}
    ${v#*.} ${v##*.} ${v%.*} ${v%%.*} ${v#*} ${v##*} ${v%*} ${v#h*} ${v#?} ${v#[a-h]} ${v#[^a]}
    ${v%[a-b]} ${v%]b-a[} ${v#[} ${v#\h} ${v#[z-a]} ${v##*/} ${v#${g}} ${v###} ${u#é} ${u%€*}
    ${u%*} ${v/l/L} ${v//l/L} ${v/#h/H} ${v/%b/B} ${v/#h/} ${v/%b/} ${v/l/} ${v//l/} ${v/\//-}
    ${v/l//L} ${q/\\/\/} ${q/$$/$$$$} ${v/*/x} ${v/}/x} ${v/l/a/b} ${w//${e}/-} ${u//${e}/-}
    ${v/l/${w}}
""".split()  # noqa: SIM905
MALFORMED = r"""
    ${ ${} ${v ${v-d} ${v+d} ${v?} ${v.w} ${#} ${#v:1} ${v:} ${v::1} ${v:1:} ${v:é} ${v#} ${v%%}
    ${v/l} ${v//l} ${v^^^} ${v^a} ${v#a${w}} ${v/a${w}/b} ${v/a/${w}b} ${x:-${v} ${${v}} ${v²}
""".split()  # noqa: SIM905


def flux(text, *flags):
    """Its output, or None if it fails. It substitutes each line by itself."""
    done = subprocess.run(
        [ensure_tools() / "flux", "envsubst", *flags],
        input=text.encode(),
        env=VARIABLES,
        capture_output=True,
        check=False,
    )
    return None if done.returncode else done.stdout.decode(errors="replace").removesuffix("\n")


def ours(text):
    return substitute(text, VARIABLES.get)


def lenient(text):
    return substitute(text, lambda name: VARIABLES.get(name, ""))


def random_expression(rng, depth=0):
    def word(letters="aab.lA*?/\\$[]^-h"):
        if depth < 2 and rng.random() < 0.2:
            return random_expression(rng, depth + 1)
        return "".join(rng.choices(letters, k=rng.randint(1, 3)))

    def glob():
        pieces = ["*", "*", "?", "a", "b", ".", "l", "[a-h]", "[^a]", "]a[", "\\a", "["]
        return "".join(rng.choices(pieces, k=rng.randint(1, 4)))

    tail = rng.choice(
        [
            lambda: rng.choice(["", "^", "^^", ",", ",,"]),
            lambda: rng.choice(["=", ":=", ":-", ":?", ":+"]) + word() + word(),
            lambda: f":{word('0012')}" + rng.choice(["", f":{rng.randint(0, 9)}"]),
            lambda: rng.choice(["#", "##", "%", "%%"]) + rng.choice([glob, glob, word])(),
            lambda: f"{rng.choice(['/', '//', '/#', '/%'])}{word('aab.l$')}/{word()}",
        ]
    )()
    return f"${{{rng.choice('vvwwengqx')}{tail}}}"


@pytest.mark.parametrize("flags", [(), ("--strict",)])
def test_every_form_gives_what_flux_gives(flags):
    theirs = flux("\n".join(TABLE), *flags).split("\n")
    assert dict(zip(TABLE, map(ours, TABLE), strict=True)) == dict(zip(TABLE, theirs, strict=True))


def test_what_flux_cannot_parse_is_refused():
    for text in MALFORMED:
        assert flux(text) is None, text
        with pytest.raises(Unreadable, match="not one that Flux can parse"):
            ours(text)


def test_random_expressions_give_what_flux_gives():
    rng = random.Random(11)
    results, refused = {}, []
    for _ in range(5000):
        text = rng.choice(["", "$", "$$", "a"]) + random_expression(rng) + rng.choice(["", "$}"])
        try:
            results[text] = lenient(text)
        except Unreadable:
            refused.append(text)
    assert len(results) > 3000
    assert results == dict(zip(results, flux("\n".join(results)).split("\n"), strict=True))
    assert [text for text in refused[:10] if flux(text) is not None] == []


@pytest.mark.parametrize("text", ["${x}", "${y:-${x}}", "${v:-${x}}"])
def test_an_undefined_variable_fails_as_in_strict_flux(text):
    assert flux(text, "--strict") is None
    with pytest.raises(Undefined) as caught:
        ours(text)
    assert caught.value.name == "x"


def test_the_rules_that_are_newer_than_the_pinned_flux():
    assert ours("${w:1:-1} ${w:4:-3} ${w/#/x} ${w/%/x}") == "abAa  xaabAab aabAabx"
    for text in ("${#x}", "${x^^}", "${x:1}", "${x#a}", "${x/a/b}"):
        with pytest.raises(Undefined):
            ours(text)


@pytest.mark.parametrize("text", ["${hunter2}", "${hunter2!}", "hunter2${u:1}", "${u#?hunter2}"])
def test_no_message_quotes_the_text(text):
    with pytest.raises(Unreadable) as caught:
        ours(text)
    assert "hunter2" not in repr(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("${x:-" * 100_000, "nested", id="deep"),
        pytest.param("${big}" * 17, "too much", id="long"),
        pytest.param("${big//a/${big}}", "too much", id="squared"),
        pytest.param("${big##*" + "a" * 999 + "b}", "too much", id="search"),
    ],
)
def test_text_past_a_limit_is_refused(text, message):
    with pytest.raises(Unreadable, match=message):
        substitute(text, {"big": "a" * 2**20}.get)


def test_a_pattern_with_many_stars_does_not_backtrack():
    value = "a" * 2**20
    assert substitute("${big##" + "*a" * 12 + "*b}", {"big": value}.get) == value
