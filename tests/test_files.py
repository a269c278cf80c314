from fedids.files import source_digest


def test_the_digest_of_source_follows_code_and_settings_but_not_where_they_lie(tmp_path):
    def digest(folder, files):
        for name, text in files.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / name).write_text(text)
        return source_digest(tmp_path / folder)

    files = {"a.py": "x = 1", "recipes/b.toml": "y = 1"}
    assert digest("first", files) == digest("moved", files | {"__pycache__/a.pyc": "compiled"})
    assert digest("first", files) != digest("code", files | {"a.py": "x = 2"})
    assert digest("first", files) != digest("recipe", files | {"recipes/b.toml": "y = 2"})
