import subprocess

import pytest

from opparity.recording.source import Source, describe_source, without_secrets
from opparity_cli.demo.history import commit_all, git


def test_the_patch_turns_the_commit_into_the_working_tree_without_other_new_files(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/old.py").write_text("a = 1\n")
    git(tmp_path, "init", "--quiet")
    commit = commit_all(tmp_path, "Begin")
    assert describe_source(tmp_path).patch == b""
    wanted = {"project/old.py": "a = 2\n", "new op.cc": "int b;\n"}
    for name, text in (wanted | dict.fromkeys([".env", "secrets.py"], "TOKEN=hunter2\n")).items():
        (tmp_path / name).write_text(text)
    index = (tmp_path / ".git/index").read_bytes()
    source = describe_source(tmp_path / "project")
    assert (source.commit, (tmp_path / ".git/index").read_bytes()) == (commit, index)
    assert b"hunter2" not in source.patch
    git(tmp_path, "checkout", "--quiet", ".")
    (tmp_path / "new op.cc").unlink()
    subprocess.run(["git", "apply"], input=source.patch, cwd=tmp_path, check=True)
    assert {name: (tmp_path / name).read_text() for name in wanted} == wanted


def test_a_folder_outside_any_repository_has_no_commit(tmp_path):
    assert describe_source(tmp_path) == Source()


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (["--hf-token", "abc", "--lr", "1"], ["--hf-token", "***", "--lr", "1"]),
        (["--api_key=abc", "x"], ["--api_key=***", "x"]),
        (
            ["-c", "HF_TOKEN=abc python x --password abc"],
            ["-c", "HF_TOKEN=*** python x --password ***"],
        ),
        (["--data=https://me:abc@host/x"], ["--data=https://***@host/x"]),
        (["--env=HF_TOKEN=abc", "--password=a b"], ["--env=HF_TOKEN=***", "--password=***"]),
        (["--data=https://host/x?a=1&token=abc"], ["--data=https://host/x?a=1&token=***"]),
        (["run -e API_KEY='a b' --lr 1"], ["run -e API_KEY=*** --lr 1"]),
        (['{"api_key": "a b", "lr": 1}'], ['{"api_key": *** "lr": 1}']),
        (["--max_tokens", "5", "--tokenizer=t"], ["--max_tokens", "5", "--tokenizer=t"]),
    ],
)
def test_secrets_are_left_out_of_the_command(given, kept):
    assert without_secrets(given) == kept
