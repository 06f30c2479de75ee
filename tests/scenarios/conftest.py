import pytest

from opparity.options import CheckedOut, RunOptions
from opparity.run import run_checks
from opparity_cli.local.settings import local_cache
from tests.scenarios.checks import HAS_IMAGES
from tests.scenarios.copies import (
    FASHION_MNIST,
    copy_kernels,
    write_few_images,
)
from tests.support.projects import by_id


@pytest.fixture(scope="module")
def artifacts(tmp_path_factory):
    return tmp_path_factory.mktemp("artifacts")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    images = tmp_path_factory.mktemp("images")
    if HAS_IMAGES:
        assert FASHION_MNIST.is_dir(), "Run scripts/install-test-services."
        write_few_images(images)

    def correct_base(commit, folder):
        return CheckedOut(copy_kernels(folder, ["bernoulli"]), "0" * 40)

    def run(edits, only, sources, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OPPARITY_DATA", str(images))
            outcome = run_checks(
                copy_kernels(tmp_path_factory.mktemp("kernels"), sources, edits),
                RunOptions(
                    cache_dir=local_cache(),
                    only=only,
                    checkout=correct_base,
                    **options,
                ),
            )
        assert outcome.report.checks, outcome.report.summary
        return by_id(outcome)

    return run
