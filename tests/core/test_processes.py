from fusedet.core.processes import call_in_child


def test_a_child_imports_nothing_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "pickle.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(tmp_path)
    assert call_in_child("adds", "operator:add", 2, 3) == 5
