import re

import pytest

SUITE = """
import rlspec

def right(estimate, new_grad, old_grad, nu):
    return new_grad + (1 - nu) * (estimate - old_grad)

def wrong(estimate, new_grad, old_grad, nu):
    return new_grad + nu * (estimate - old_grad)

test_storm = rlspec.suite({}, "storm_step", arrays="numpy", {})
"""
LOOSE = SUITE.partition("test_storm")[0] + (
    "import pytest\nsuite = lambda: rlspec.suite(wrong, 'storm_step', arrays='numpy')"
)
QUIET = ("-p", "no:benchmark", "-p", "no:hypothesispytest")


@pytest.fixture
def run(pytester):
    def run(function, options="", *arguments):
        pytester.makepyfile(SUITE.format(function, options))
        return pytester.runpytest_subprocess(*QUIET, *arguments)

    return run


def test_one_id_a_check_and_a_printed_seed(run):
    result = run("right", "dtypes=['float32', 'float64']", "-v", "--rlspec-seed=5")
    assert result.ret == 0
    result.stdout.fnmatch_lines(
        ["rlspec: quick profile, seed 5", "*::test_storm::strides[[]float64-cpu[]] PASSED*"]
    )


def test_a_failure_is_the_report_alone(run):
    result = run("wrong", "", "-k", "values")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["WRONG  storm_step*", '*"it uses 1 - nu for nu"*', "Saved to *"])
    assert "rlspec/checking" not in result.stdout.str()


def test_a_known_failure_is_expected_until_it_goes_stale(run):
    known = "known_failures={'values': 'nu is mirrored'}"
    run("wrong", known, "-k", "values").assert_outcomes(xfailed=1)
    result = run("right", known)
    assert result.parseoutcomes()["failed"] == 1
    result.stdout.fnmatch_lines(["*stale*nu is mirrored"])


@pytest.mark.parametrize(
    "options", ["known_failures={'value': 'x'}", "known_failures={'values': ''}", "dtypes=[]"]
)
def test_a_bad_suite_is_an_error(run, options):
    run("right", options).assert_outcomes(errors=1)


def test_a_suite_cannot_pass_by_running_nothing(pytester):
    uses = {
        "dropped": "suite()",
        "inside": "def test_values(): suite()",
        "called": "def test_values(): suite()()",
        "listed": "test_it = [suite()]",
        "keyed": "test_it = {'a': suite()}",
    }
    pytester.makepyfile(**{f"test_{name}": f"{LOOSE}\n{use}" for name, use in uses.items()})
    result = pytester.runpytest_subprocess(*QUIET, "--continue-on-collection-errors", "-k", "values")
    result.assert_outcomes(errors=1, failed=4)
    for line in ("*ERROR collecting test_dropped.py*", "FAILED *::test_it[[]0[]]::*", "FAILED *[[]a[]]::*"):
        result.stdout.fnmatch_lines([line])
    result.stdout.fnmatch_lines(["The rlspec.suite of wrong against storm_step ran no check*"] * 2)


def test_a_suite_runs_without_the_plugin(run):
    run("wrong", "", "-p", "no:rlspec").stdout.fnmatch_lines(["*WRONG  storm_step*", "*1 failed*"])


def test_a_suite_may_be_skipped_or_left_out(pytester):
    pytester.makepyfile(
        test_a=f"{LOOSE}\ntest_it = suite()\npytest.importorskip('no_such_module')",
        test_b=f"{LOOSE}\ntest_it = pytest.mark.skip(suite())",
        test_c=f"{LOOSE}\nclass TestIt:\n    test_it = suite()\ndef test_other(): pass",
    )
    assert pytester.runpytest_subprocess(*QUIET, "test_a.py", "test_b.py", "test_c.py::test_other").ret == 0


def test_a_hang_fails_its_test_and_names_the_input(run):
    hangs = "lambda **x: right(**x) if x['nu'] else __import__('time').sleep(60)"
    result = run(hangs, "timeout=0.2", "-k", "values")
    result.stdout.fnmatch_lines(["CRASHED  storm_step*", "It did not return within 0.2 s*", "*nu = 0"])


def test_xdist_workers_share_the_deep_profile_s_fresh_seed(run):
    result = run("wrong", "dtypes=['float32', 'float64']", "-n", "2", "-k", "values", "--rlspec-profile=deep")
    result.assert_outcomes(failed=2)
    seeds = re.findall(r"seed (\d+)", result.stdout.str())
    assert len(seeds) >= 3
    assert set(seeds) == {seeds[0]} != {"0"}


def test_it_imports_nothing_heavy(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_light():
            assert "rlspec.pytest_plugin" in sys.modules
            assert not {"torch", "numpy", "flint", "sympy"} & set(sys.modules)
        """
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
