"""Reading what graders return."""

import json

from hypothesis import given
from hypothesis import strategies as st
from quadrat.runner.checks.check import Check
from quadrat.runner.grading.judge import parts_of, read_verdicts
from quadrat.runner.grading.junit import read_junit
from quadrat.runner.grading.verifier import read_rewards
from quadrat.sandboxes import Completed
from quadrat.scoring import Event

CHECKS = [Check(id="a", judge="True?"), Check(id="b", judge="How?", scale={0: "bad", 10: "good"})]
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)
DONE = Completed(0, "", False)


@given(st.text(), st.text(), JSON | st.integers(-2, 12), st.sampled_from(["real", "forged"]))
def test_only_a_well_formed_verdict_with_the_nonce_counts(before, after, said, nonce):
    answer = json.dumps({"nonce": nonce, "verdicts": [{"id": "b", "evidence": "e", "verdict": said}, said]})
    found = read_verdicts(before + answer + after, "real", CHECKS)
    if nonce == "real" and type(said) is int and 0 <= said <= 10:
        assert found["b"].metrics == {"reward": said / 10}
    elif nonce == "forged" or not isinstance(said, float | str):
        assert found == {}


@given(st.lists(st.text(min_size=1), min_size=1), st.integers(2, 500))
def test_parts_lose_nothing_and_no_text_makes_a_line_of_its_own(texts, size):
    lines = [
        json.loads(line)
        for part in parts_of([Event("assistant", text) for text in texts], size)
        for line in part.split("\n")
    ]
    assert "".join(line["text"] for line in lines) == "".join(texts)
    assert sum("continued" not in line for line in lines) == len(texts)


@given(st.binary(max_size=20) | JSON.map(lambda value: json.dumps(value).encode()))
def test_an_unreadable_reward_is_broken_and_never_zero(data):
    for verdict in (read_rewards(data, b"1", DONE), read_rewards(None, data, DONE), read_junit(data, DONE)):
        assert (verdict.state == "broken") == (not verdict.metrics)
        assert all(abs(value) < float("inf") for value in verdict.metrics.values())


@given(st.lists(st.sampled_from(["", "<failure/>", "<error/>", "<skipped/>", "<system-out/>"])))
def test_junit_counts_the_cases_that_ran(cases):
    report = "".join(f'<testcase name="{n}">{inner}</testcase>' for n, inner in enumerate(cases))
    metrics = read_junit(f"<testsuites><testsuite>{report}</testsuite></testsuites>".encode(), DONE).metrics
    passed, ran = cases.count("") + cases.count("<system-out/>"), len(cases) - cases.count("<skipped/>")
    assert (metrics.pop("reward"), len(metrics), sum(metrics.values())) == (passed / ran if ran else 0, ran, passed)
