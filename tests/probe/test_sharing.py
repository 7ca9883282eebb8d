"""Sharing, through folders and through the real client against a stand-in for the Hub."""

import json
import re
import shlex
import shutil
import socket
import threading
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest

import probeline
from probeline import Probe, ProbelineError
from probeline.cli import main
from probeline.llm.question import Question
from probeline.probe.record import Policy
from tests.docs import run_page
from tests.probe.local_hub import LocalHub, Repository
from tests.tiny import toy_rows


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Every request goes to the stand-in, with a made-up token. No other host can be looked up."""
    server, look_up = LocalHub(), socket.getaddrinfo

    def only_the_stand_in(host, port, *rest, **named):
        assert (host, port) == server.server_address
        return look_up(host, port, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", only_the_stand_in)
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
        "HF_HUB_DISABLE_XET": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    huggingface_hub.close_session()
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()


def test_a_folder_scores_as_the_file_does(tiny_probe, tiny_store, tiny_model, hub):
    main(["share", str(tiny_probe), "shared", "--about", "Flags <b>zebras</b> | [x](y)"])
    assert probeline.score("shared", tiny_store) == probeline.score(tiny_probe, tiny_store)
    assert probeline.score("shared", text="a zebra", model=tiny_model) == probeline.score(tiny_probe, text="a zebra")
    with pytest.raises(ProbelineError, match="give its folder with --model"):
        probeline.score("shared", text="a zebra")
    card = huggingface_hub.ModelCard.load("shared/README.md")
    assert card.data.to_dict() == {"library_name": "probeline", "tags": ["activation-probe"]}
    assert r"Flags \<b\>zebras\</b\> \| \[x\](y)" in card.text
    assert f"{Probe.load(tiny_probe).threshold:.4f}" in card.text
    assert hub.requests == []


@pytest.mark.parametrize("weights", ["0123", None])
def test_nothing_private_is_in_the_card_or_the_file(tiny_probe, weights):
    probe = Probe.load(tiny_probe)
    record = replace(
        probe.record,
        source=replace(probe.record.source, model="/home/secret/model", weights=weights),
        policy=Policy(-1, 1, question=Question("Flag rows like: secret"), llm="../secret/judge"),
        training={"data": "secret.csv", "sets": {"secret": 3}, "train_rows": 7, "auroc_by_layer": {"2": 0.5}},
    )
    probe = replace(probe, record=record)
    probeline.share(probe, "shared")
    assert [b"secret" in path.read_bytes() for path in Path("shared").iterdir()] == [False, False]
    shared = Probe.load("shared")
    assert (len(shared.seen), shared.record.policy) == (0, Policy(-1, 1))
    assert shared.record.training == {"train_rows": 7, "auroc_by_layer": {"2": 0.5}}
    probeline.share(probe, "shared", keep_prompt=True, keep_fingerprints=True)
    kept = Probe.load("shared")
    assert (kept.seen.tolist(), kept.record.policy.question) == (probe.seen.tolist(), record.policy.question)
    assert "secret" not in Path("shared/README.md").read_text()


def test_sharing_again_keeps_what_the_owner_wrote(tiny_probe):
    probeline.share(tiny_probe, "shared", about="First", model_name="acme/tiny")
    card = Path("shared/README.md")
    card.write_text(card.read_text().replace("---\n", "---\nlicense: mit\n", 1) + "My own notes.\n")
    probeline.share(tiny_probe, "shared", about="Second", model_name="acme/tiny")
    new = huggingface_hub.ModelCard.load(card)
    assert (new.data.license, new.data.base_model) == ("mit", "acme/tiny")
    assert ("First" in new.text, "Second" in new.text, new.text.endswith("My own notes.\n")) == (False, True, True)


@pytest.mark.parametrize("name", ["README.md", "probe.safetensors"])
def test_other_files_are_never_replaced(tiny_probe, name):
    Path(name).write_text("mine")
    with pytest.raises(ProbelineError, match="would be lost"):
        probeline.share(tiny_probe, ".")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "mine"}


def test_upload_and_download(tiny_probe, tiny_store, hub, capsys):
    probe = Probe.load(tiny_probe)
    probe.save("hf://me/zebra")
    repository = hub.repositories["me/zebra"]
    assert repository.private
    assert set(repository.commits[1]) == {".gitattributes", "README.md", "probe.safetensors"}
    assert probe.record.source.model.encode() not in b"".join(repository.commits[1].values())
    first = repository.sha()
    replace(probe, record=replace(probe.record, threshold=9.0)).save("hf://me/zebra")
    assert Probe.load("hf://me/zebra").threshold == 9
    main(["score", f"hf://me/zebra@{first}", str(tiny_store)])
    printed = [json.loads(line)["logit"] for line in capsys.readouterr().out.splitlines()]
    assert printed == [each.logit for each in probeline.score(probe, tiny_store)]


def test_a_public_repository_must_be_asked_for_and_a_model_keeps_its_card(tiny_probe, hub):
    hub.repositories |= {"me/open": Repository(False), "me/model": Repository(True, [{"README.md": b"# My model"}])}
    for name, public, cause in [("open", False, "is public"), ("model", True, "is private"), ("model", False, "lost")]:
        with pytest.raises(ProbelineError, match=cause):
            probeline.share(tiny_probe, f"hf://me/{name}", public=public)
    assert [len(each.commits) for each in hub.repositories.values()] == [1, 1]
    probeline.share(tiny_probe, "hf://me/new", public=True)
    assert not hub.repositories["me/new"].private


def test_what_the_hub_lacks_is_a_clear_error(hub):
    hub.repositories["me/empty"] = Repository(False)
    for name in ("me/absent", "me/empty"):
        with pytest.raises(ProbelineError, match=f"Cannot download a probe from hf://{name}: .*Not Found"):
            Probe.load(f"hf://{name}")


@pytest.mark.parametrize("place", ["me/zebra", "my.probe", "hf/me/zebra", "hf://zebra", "hf://me/../x", "hf://a/b/c"])
def test_a_mistyped_place_makes_no_request(place, hub):
    with pytest.raises(ProbelineError, match=r"no probe file|Write hf://owner/name"):
        Probe.load(place)
    assert hub.requests == []


def test_training_does_not_hang_on_an_upload(tiny_store, hub, capsys):
    with pytest.raises(SystemExit):
        main(["train", str(tiny_store), "-o", "hf://me/zebra"])
    assert "Then use share" in capsys.readouterr().err
    assert hub.requests == []


def test_the_docs(tiny_probe, tiny_model, hub):
    shutil.copy(tiny_probe, "my.probe")
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in toy_rows(4)))
    text = (Path(__file__).parents[2] / "docs/sharing.md").read_text()
    for command in re.findall(r"^probeline (.*)", text.replace("./my-model", tiny_model), re.MULTILINE):
        main(shlex.split(command, comments=True))
    names = run_page("docs/sharing.md")
    assert names["probe"].threshold == Probe.load(tiny_probe).threshold
