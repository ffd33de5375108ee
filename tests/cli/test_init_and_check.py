"""A person starts a site, and checks it."""

import json
import re

import pytest

from hardgate.cli.main import main


@pytest.fixture
def site(tmp_path, capsys):
    folder = tmp_path / 'my "new" bench'
    assert main(["init", str(folder)]) == 0
    capsys.readouterr()
    return folder


def uncomment(site):
    for file in site.glob("*.toml"):
        file.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", file.read_text()))


def test_a_new_site_passes_and_allows_nothing(site, capsys):
    assert main(["check", str(site)]) == 0
    assert "agents may command: nothing" in capsys.readouterr().out
    assert (site / "state" / "run").is_dir()


def test_the_starters_examples_work_and_check_says_what_nothing_guards(site, capsys):
    uncomment(site)
    assert main(["check", str(site), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["devices"] == ["bath", "heater"]
    assert (summary["monitors"], summary["unguarded"]) == (1, [])
    (site / "site.toml").write_text((site / "site.toml").read_text().partition("[estop]")[0])
    main(["check", str(site)])
    assert "nothing makes safe: heater" in capsys.readouterr().out


def test_check_says_what_the_network_can_reach_and_that_nobody_is_told(site, capsys):
    def check(more):
        (site / "site.toml").write_text(f'format = 1\nname = "bench"\n{more}')
        assert main(["check", str(site)]) == 0
        return "".join(capsys.readouterr())

    exposed = '[listen]\nconsole = "0.0.0.0:7441"\nmetrics = "0.0.0.0:7442"\n'
    said = check(exposed)
    assert all(words in said for words in ("only its STOP works", "no token", "nobody is told"))
    assert "STOP" not in check(exposed + 'tls = { certificate = "a.pem", key = "a.key" }')
    said = check(exposed.replace("0.0.0.0", "127.0.0.1") + '[notify.lab]\nurl = { env = "URL" }')
    assert "warning" not in said
    assert "nobody is told" not in said


def test_init_never_overwrites(site):
    (site / "site.toml").write_text("half an edit")
    (site / "envelope.toml").unlink()
    assert main(["init", str(site)]) == 0
    assert (site / "site.toml").read_text() == "half an edit"
    assert (site / "envelope.toml").exists()


def test_check_lists_every_mistake_as_plain_text(site, capsys):
    (site / "site.toml").write_text('format = 1\nnmae = "a"\n"\\u009b2J" = 1')
    (site / "envelope.toml").unlink()
    assert main(["check", str(site), "--json"]) == 2
    out, err = capsys.readouterr()
    assert len(json.loads(out)["mistakes"]) == 3
    assert "site.toml: nmae: unknown key; the keys here are name," in err
    assert "\x9b" not in out + err
