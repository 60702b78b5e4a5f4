import pytest

from tokenweir.config.loader import ConfigError, load_config

HEAD = "upstreams:\n  main:\n    base_url: http://127.0.0.1:9/v1\n"
REAL = (
    HEAD
    + "policies:\n  history:\n    mode: off # 关闭\napps:\n  客服:\n    team: 客户服务部\n  bare:\n"
)


@pytest.fixture
def load(tmp_path):
    def load(text):
        path = tmp_path / "config.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path)

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_people_save_it(load, encoding, newline):
    config = load(REAL.replace("\n", newline).encode(encoding))
    assert config.apps["客服"].team == "客户服务部"
    assert config.policies_for("bare")["history"].mode == "off"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEAD + "policies:\n  histroy: {}\n", ":5: policies.histroy: unknown key; did you mean `history`?"),
        (HEAD + "    zzz: 1\n", ":4: upstreams.main.zzz: unknown key; use one of: base_url,"),
        (HEAD + "mode: on\n", ":4: mode: the value should be 'enforce', 'shadow' or 'off'"),
        (HEAD + "    models: gpt\n", ":4: upstreams.main.models: expected a list"),
        (HEAD + "apps:\n  a:\n    scenes:\n      s:\n        history: {keep_recent: 0}\n", ":8: apps.a.scenes.s.history.keep_recent: the value should be greater"),
        (HEAD + "apps:\n  a/b: {}\n", ":5: apps.a/b: use up to 64 letters"),
        (HEAD + "    api_key: ${NO_SUCH_VARIABLE}\n", ":4: upstreams.main.api_key: the environment variable NO_SUCH_VARIABLE is not set; export it"),
        (HEAD + "admin_token: ${TOKEN:?required}\n", ":4: admin_token: write a variable as ${NAME}"),
        (HEAD + "admin_token: $TOKEN\n", ":4: admin_token: write a variable as ${NAME}"),
        (HEAD + "admin_token: 0123456789\n", ":4: admin_token: put it in quotes"),
        (HEAD + "admin_token: 1234e56\n", ":4: admin_token: put it in quotes"),
        (HEAD + "    api_key: sk-1\n", ":4: upstreams.main.api_key: anyone who reaches the proxy"),
        (HEAD + "  other:\n    base_url: http://127.0.0.1:8\n", ":4: upstreams.other.models: `*` already goes to main"),
        (HEAD + "apps:\n  a:\n    keys: ['sha256:abc']\n", ":6: apps.a.keys.0: write all 64"),
        (HEAD.replace("/v1", "/v1/chat/completions"), ":3: upstreams.main.base_url: leave /chat/completions off"),
        (HEAD + "default_app: x\n", ":4: default_app: name one of the apps"),
        (HEAD + "mode: off\nmode: shadow\n", ':5: found duplicate key "mode"; keep one'),
        (HEAD + "\tmode: off\n", "indent with spaces"),
        ("upstreams:\n  main:\n    base_url: api.openai.com\n", ":3: upstreams.main.base_url: write a full URL"),
        ("upstreams:\n  main:\n    models: [a]\n", ":2: upstreams.main.base_url: this key is required"),
        ("", ":1: expected settings such as"),
        (REAL.encode("gbk"), ":6: this is not plain text; save the file as UTF-8"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_with_its_line_and_remedy(load, tmp_path, text, expected):
    with pytest.raises(ConfigError) as raised:
        load(text)
    assert str(raised.value).startswith(str(tmp_path / "config.yaml"))
    assert expected in str(raised.value)


def test_variables(load, monkeypatch):
    monkeypatch.setenv("LIMIT", "8")
    monkeypatch.setenv("TOKEN", "a: #b")
    config = load(
        HEAD + "max_body_mb: ${LIMIT}\nadmin_token: ${TOKEN}\nmode: ${UNSET_MODE:-shadow}\n"
        "apps: {a: {team: '$${KEPT}'}}\n"
    )
    assert (config.max_body_mb, config.mode, config.apps["a"].team) == (8, "shadow", "${KEPT}")
    assert config.admin_token.get_secret_value() == "a: #b"
    assert "a: #b" not in repr(config)


def test_data_dir_starts_at_the_file(load, tmp_path):
    assert load(HEAD).data_dir == tmp_path / ".tokenweir"


def test_flags_are_enough_for_another_vendor():
    config = load_config(None, upstream="http://127.0.0.1:9/v1/", cheap_model="small")
    (upstream,) = config.upstreams.values()
    assert (upstream.base_url, upstream.cheap_model) == ("http://127.0.0.1:9/v1", "small")
