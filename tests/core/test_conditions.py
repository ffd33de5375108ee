from sys import float_info

import pytest

from hardgate_envelopes.variables import Variable
from tests.harness.rig import bound

CATALOG = bound(
    """
    [d.points]
    t = { unit = "degC" }
    u = { unit = "degC" }
    k = { unit = "K" }
    volts = { unit = "V" }
    millivolts = { unit = "mV" }
    amps = { unit = "mA" }
    duty = { unit = "%" }
    count = {}
    rate = { unit = "degC/min" }
    open = { type = "boolean" }
    mode = { choices = ["off", "slow", "fast"] }
    label = { type = "text" }
    blind = { write_only = true }
    """,
    "",
)[0].catalog
SEEN = {
    "d.t": 40.0, "d.u": 37.0, "d.k": 300.15, "d.volts": 0.1, "d.millivolts": 50.0,
    "d.amps": 300.0, "d.duty": 50.0, "d.count": 0.0, "d.open": False, "d.mode": "slow",
    "d.label": "ok", "d.rate": 2.0,
}  # fmt: skip


def holds(text, **changed):
    seen = SEEN | {f"d.{name}": value for name, value in changed.items()}
    return CATALOG.condition(text).holds(seen.get, {})


@pytest.mark.parametrize(
    "text",
    [
        "d.t == '104 degF'",
        "'39 degC' < d.t <= '40 °C'",
        "d.k < d.t",
        "d.t - d.k == '13 K'",
        "abs(d.u - d.t) == '5.4 degF'",
        "(d.t - d.u) * 2 == '6 K'",
        "-d.t == -'40 degC'",
        "d.t == d.u + '3 degC'",
        "(d.t + d.u) / 2 == '38.5 degC'",
        "d.volts * d.amps == '30 mW'",
        "2 * d.volts + d.millivolts == '0.25 V'",
        "d.volts / d.millivolts == 2",
        "d.volts / d.amps < '0.34 ohm'",
        "d.duty * d.volts == '50 mV'",
        "1 / '2 s' * d.volts == '0.05 V/s'",
        "not d.open and (d.open or d.count >= 0)",
        "d.open == false and d.open != True",
        "d.mode in ('slow', 'fast') and d.mode not in ['off'] and 'slow' == d.mode",
        "d.label == 'ok'",
        "d.label != 'o k' and d.mode == d.mode",
        "d.t == d.t + d.rate * '0 s' < '41 degC'",
        "d.t + d.rate * '30 s' == '41 degC'",
        "d.rate * '30 s' + d.t == '41 degC'",
        "d.t - d.rate * '30 s' == '39 degC'",
        "d.k + (d.t - d.u) == '303.15 K'",
        "(d.t - d.u) + (d.k - d.u) == '-12.6 degF'",
        "(d.t - d.u) / '1 min' == '5.4 degF/min'",
        "(d.t - d.u) / '9 degF' == 0.6",
        "(d.t - d.u) * d.duty == '2.7 degF'",
        "2 * (d.t - d.u) == '6 K'",
        "d.volts / '10 degC' == '10 mV/K'",
        "d.k / '600.3 K' == 0.5",
        "'104 degF' == d.t",
        "d.t > -'40 degF'",
        "'1 V' - d.millivolts == '0.95 V'",
        "d.volts + '0.2 V' == '0.3 V'",
        "-d.volts < '0 V' < abs(-d.volts) == abs(d.volts)",
        "d.duty * d.duty == 0.25",
        "1 / d.duty == 2",
        "d.volts / (d.amps * '2 s') < d.volts / d.amps / '1 s'",
        "(d.count > 0) == d.open == false",
        "d.open == false == (d.count > 0)",
        "d.count < 1e308",
        "2 * d.t == '80 degC'",
        "d.open != true",
        "d.t > '5 degC'\r\n  and d.u > '5 degC'",
    ],
)
def test_conditions_that_hold(text):
    assert holds(text) is True
    assert holds(f"not ({text})") is False


def test_an_unknown_reading_fails_a_condition_even_where_it_could_not_matter():
    assert holds("d.count == 0 or d.open", open=None) is None
    assert holds("not d.open", open=None) is None


def test_arithmetic_that_has_no_result_is_unknown():
    assert holds("d.volts / d.count < '1 V'") is None
    assert holds("d.count * d.count > 0", count=1e300) is None


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("d.t < 60", "has no unit"),
        ("d.duty < 50", "has no unit"),
        ("d.t < '60 V'", "does not convert"),
        ("d.t < d.volts", "does not convert"),
        ("d.t < '1,500 degC'", "ambiguous"),
        ("d.t < d.u + '5 K'", "temperature or a difference"),
        ("d.t - d.u < d.k", "temperature or a difference"),
        ("d.k * d.duty > '20 degC'", "temperature or a difference"),
        ("d.t * d.volts > 0", "cannot be multiplied"),
        ("d.k / '20 degC' > 1", "in degC cannot be multiplied"),
        ("(d.t + d.u) * d.volts > 0", "cannot be multiplied"),
        ("d.t + d.k > '5 degC'", "K beside degC could be .* write both in degC"),
        ("d.t - '5 degC' > '5 K'", "temperature or a difference"),
        ("d.t + (d.t - d.u) > '5 K'", "temperature or a difference"),
        ("(d.t - d.u) - d.t > '5 K'", "temperature or a difference"),
        ("'5 K' < d.t + d.u", "write both in degC"),
        ("5 < d.volts", "^5 has no unit; write it in V"),
        ("d.t * 2 > '5 K'", "temperature or a difference"),
        ("abs(d.t) > '5 K'", "temperature or a difference"),
        ("d.t + d.volts > '5 degC'", "does not convert"),
        ("d.volts / (d.amps * '1 s') < d.volts / d.amps * '1 s'", "does not convert"),
        ("d.volts / (d.volts / '1 s') < '5 V/V/s'", "does not convert"),
        ("d.count not in ()", "is empty"),
        ("(d.count > 0) in (true, false)", "cannot stand before"),
        ("true == (d.count > 0) == true", "between two others"),
        ("d.label == d.mode", "a text cannot be compared with a choice"),
        ("d.mode == d.label", "cannot be compared"),
        ("d.mode == true", "cannot be compared"),
        ("d.open == 'true'", "cannot be compared"),
        ("d.label > 5", "number is needed"),
        ("d.open - d.open > 0", "number is needed"),
        ("d.open and d.count", "not true or false"),
        ("not d.count", "not true or false"),
        ("d.label == 'a\\n'", "no backslash"),
        ("0 < d.count is 1", "may use only"),
        ("d.t", "not true or false"),
        ("d.open < true", "no order"),
        ("d.open == 1", "number is needed"),
        ("d.open == d.mode", "cannot be compared"),
        ("d.mode == 'fats'", "unknown choice 'fats'; choose from off, slow, fast"),
        ("d.tt < '5 degC'", "unknown point 'd.tt'"),
        ("e.t < '5 degC'", "unknown device 'e'"),
        ("open", "unknown name 'open'"),
        ("d.blind > 0", "can only be written"),
        ("d.count < 1e999", "finite"),
        ("1 < 2", "names no point"),
        ("d.t < 60 degC", "cannot read"),
        ("d.open # and\n d.open", "no #"),
        ("__import__('os').system('true')", "may use only"),
        ("d.count ** 9 ** 9 > 0", "may use only"),
        ("d.open is true", "may use only"),
        ("not " * 30 + "d.open", "nests at most"),
        ("(" * 400 + "d.open" + ")" * 400, "cannot read"),
        ("d.open or " * 101 + "d.open", "at most 1000"),
    ],
)
def test_a_mistake_in_a_condition_is_found_at_load(text, says):
    with pytest.raises(ValueError, match=says):
        CATALOG.condition(text)


@pytest.mark.parametrize(
    ("sign", "below_at_above"),
    [("<", "100"), ("<=", "110"), (">", "001"), (">=", "011"), ("==", "010"), ("!=", "101")],
)
def test_each_comparison_at_its_edge(sign, below_at_above):
    power = f"d.volts * d.amps {sign} '30 W'"
    seen = [holds(power, volts=0.3, amps=amps) for amps in (99_999.99, 100_000.0, 100_000.01)]
    assert seen == [bit == "1" for bit in below_at_above]


def test_and_needs_all_and_or_needs_one():
    assert holds("d.open or not d.open") is True
    assert holds("d.open and not d.open") is False
    assert holds("'0 degC' < d.t < '30 degC'") is False


def test_spaces_count_only_inside_quotes():
    assert holds("d.label == 'NO  ERROR'", label="NO  ERROR") is True
    assert CATALOG.condition(' d.label\u00a0==\n\t"a  b" ').text == 'd.label == "a  b"'


def test_the_longest_and_the_deepest_condition_are_read():
    assert holds("not d.open".ljust(1000)) is True
    assert holds("not " * 24 + "d.open") is False
    with pytest.raises(ValueError, match="at most 1000"):
        holds("not d.open".ljust(1001))
    with pytest.raises(ValueError, match="at most 24 deep"):
        holds("not " * 25 + "d.open")


@pytest.mark.parametrize(
    ("tight", "wide"),
    [
        ("d.volts < '900 mV'", "d.volts < '1 V'"),
        ("d.t <= '60 degC'", "d.t <= '61 degC'"),
        ("d.count > 2", "d.count > 1.5"),
        ("d.count >= 2", "d.count >= 1"),
    ],
)
def test_thresholds_of_one_subject_can_be_ranked(tight, wide):
    tight, wide = CATALOG.condition(tight), CATALOG.condition(wide)
    assert tight.subject == wide.subject
    assert tight.room < wide.room


def test_a_threshold_in_another_unit_is_neither_wider_nor_tighter():
    rooms = {CATALOG.condition(f"d.volts < '{end}'").room for end in ("9 mV", "0.009 V")}
    assert rooms == {(0.009,)}
    assert CATALOG.condition("d.volts * d.amps < '1e305 W'").room == (1e305,)
    kilovolts = {"v": Variable(unit="kV")}
    assert CATALOG.condition("v < '1e308 kV'", kilovolts).room == (float_info.max,)


def test_what_cannot_be_ranked_has_a_subject_of_its_own():
    texts = ("d.t < '5 degC'", "d.t < '5 K'", "d.t > '5 degC'", "d.u < '5 degC'", "d.t < d.u")
    assert len({CATALOG.condition(text).subject for text in (*texts, "d.t < d.k")}) == 6


@pytest.mark.parametrize("number", ["1", "1.", "1.5e3", "0x1", "1_0"])
def test_a_word_run_into_a_number_means_the_same_and_draws_no_warning_from_python(number):
    assert holds(f"d.count > {number}or d.label == '1or'", label="1or") is True


def test_an_f_string_is_refused_before_python_looks_inside(recwarn):
    with pytest.raises(ValueError, match="cannot read"):
        holds("d.label == f'{1or 2}'")
    assert not recwarn
