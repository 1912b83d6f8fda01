import harness

from jax_miops.driver.main import main


def test_check_passes_and_reaches_every_kernel_variant(capsys):
    before = harness.CPU_MODULE.kernel_runs() if harness.IS_STAND_IN else {}
    status = main(["check"])
    report = capsys.readouterr()
    assert status == 0, report.out + report.err
    assert "All checks passed" in report.out
    if harness.IS_STAND_IN:
        after = harness.CPU_MODULE.kernel_runs()
        assert [kernel for kernel, runs in after.items() if runs == before[kernel]] == []
