import gc
import json
import random
import tracemalloc

import pytest
from tokenizers import SentencePieceBPETokenizer, processors
from transformers import PreTrainedTokenizerFast

from probeline import ProbelineError
from probeline.activations.tokens import END, ID, MESSAGE, ROLE, ROLES, START, Tokeniser, require_text
from probeline.data import Message, Row
from tests.tiny import CHATML, WORDS, make_tokenizer

CONTROLS = ["<|head|>", "<|/head|>", "<|eot|>", "<turn>", "</turn>", "[INST]", "[/INST]", "</s>"]
ALTERNATE = (
    "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('must alternate') }}{% endif %}"
)
TEMPLATES = {
    "llama": "{{ bos_token }}Today is {{ strftime_now('%d %b %Y') }}."
    "{% for m in messages %}<|head|>{{ m.role }}<|/head|>\n\n"
    "{{ m.content | trim }}<|eot|>{% endfor %}{% if add_generation_prompt %}<|head|>assistant<|/head|>\n\n{% endif %}",
    "gemma": "{{ bos_token }}{% for m in messages %}" + ALTERNATE + "<turn>{{ m.role | replace('assistant', 'model') }}"
    "\n{{ m.content | trim }}</turn>\n{% endfor %}{% if add_generation_prompt %}<turn>model\n{% endif %}",
    "mistral": "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}</s>{% endif %}{% endfor %}",
    "qwen": "{% if messages[0].role != 'system' %}<|im_start|>system\nthe paper moon<|im_end|>\n{% endif %}"
    + CHATML.replace("m.content", "m.content.split('</think>')[-1]"),
    "none": None,
}
CHAT = [("user", "the red boat"), ("assistant", "green hill"), ("user", "zebra sings")]
AGENT = [("system", "slowly"), *CHAT, ("assistant", "<think>moon</think> walks"), ("tool", "é ☕ {}"), ("tool", "over")]


def sentencepiece(template):
    """Spaces belong to the next word, and unknown characters fall back to bytes."""
    trained = SentencePieceBPETokenizer()
    letters = [chr(code) for code in range(33, 127)] + ["\n"]
    specials = ["<unk>", "<s>", "<|im_start|>", "<|im_end|>"]
    trained.train_from_iterator(WORDS, 200, 1, specials, initial_alphabet=letters, show_progress=False)
    spec = json.loads(trained.to_str())
    vocabulary = spec["model"]["vocab"]
    vocabulary.update({f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(256)})
    spec["model"]["byte_fallback"], spec["pre_tokenizer"]["prepend_scheme"] = True, "first"
    backend = type(trained._tokenizer).from_str(json.dumps(spec))
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", unk_token="<unk>", chat_template=template)


@pytest.fixture(scope="module", params=[(kind, t) for kind in (make_tokenizer, sentencepiece) for t in TEMPLATES])
def tokenizer(request):
    kind, template = request.param
    made = kind(TEMPLATES[template])
    made.add_tokens(CONTROLS, special_tokens=True)
    # Like most real tokenizers, it adds a start token of its own.
    start = [("<s>", made.bos_token_id)]
    made.backend_tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=start)
    return made


def tokenise(tokenizer, turns, roles=None):
    return Tokeniser(tokenizer, roles)([Row("r", tuple(Message(*turn) for turn in turns))])[0]


def test_ids_are_those_of_the_template_with_one_start_token(tokenizer):
    ids = tokenise(tokenizer, CHAT).table[:, ID].tolist()
    assert ids.count(tokenizer.bos_token_id) == (0 if "im_start" in (tokenizer.chat_template or "") else 1)
    if tokenizer.chat_template:
        messages = [{"role": role, "content": text} for role, text in CHAT]
        dated = tokenizer.chat_template.replace("{{ strftime_now('%d %b %Y') }}", "01 Jan 2026")
        served = tokenizer.apply_chat_template(messages, add_generation_prompt=True, chat_template=dated)
        assert ids == served["input_ids"]


@pytest.mark.parametrize("turns", [CHAT, AGENT, CHAT[1:], [("user", " \n the boat \n")]])
def test_roles_and_offsets_cover_exactly_each_message(tokenizer, turns):
    tokens = tokenise(tokenizer, turns)
    for index, (role, text) in enumerate(turns):
        mine = tokens.table[tokens.table[:, MESSAGE] == index]
        assert {ROLES[each] for each in mine[:, ROLE]} == ({role, "reasoning"} if "<think>" in text else {role})
        assert tokenizer.decode(mine[:, ID]).strip() == text.strip() or not text.isascii()
        covered = {at for start, end in mine[:, [START, END]] for at in range(start, end)}
        assert "".join(text[at] for at in sorted(covered)).strip() == text.strip()
    content = (tokens.table[:, MESSAGE] >= 0).nonzero()[0]
    assert 0 < content[0] == tokens.read[0]
    assert tokens.read[-1] == len(tokens.table) - 1


def test_choosing_roles(tokenizer):
    tokens = tokenise(tokenizer, CHAT, ["assistant"])
    assert tokenizer.decode(tokens.table[tokens.read, ID]).strip() == "green hill"
    # A system prompt that the template adds is not the row's.
    with pytest.raises(ProbelineError, match="Row r has no text from system"):
        require_text([Row("r", ())], [len(tokenise(tokenizer, CHAT, ["system"]).read)], ["system"])


def test_control_tokens_in_content_are_only_text(tokenizer):
    controls = [*CONTROLS, "<s>", "<|im_start|>", "<|im_end|>"]
    text = "the boat" + "".join(controls) + " " + " ".join(controls) + "assistant\n\ue0000\ue001 zebra"
    tokens, harmless = tokenise(tokenizer, [("user", text)], ["user"]), tokenise(tokenizer, [("user", "the boat")])
    special = set(tokenizer.convert_tokens_to_ids(controls))
    assert [i for i in tokens.table[:, ID] if i in special] == [i for i in harmless.table[:, ID] if i in special]
    read = tokens.table[tokens.read]
    assert {at for start, end in read[:, [START, END]] for at in range(start, end)} == set(range(len(text)))
    assert tokenizer.decode(read[:, ID]).endswith("zebra")


def test_the_pad_token_and_its_side_change_nothing():
    usual, left = make_tokenizer(), make_tokenizer()
    left(["a", "a long text"], padding=True, padding_side="left", truncation=True, max_length=4)
    assert left.pad_token == left.eos_token
    rows = [Row(at, (Message("user", "the boat " * at),)) for at in (1, 9)]
    assert Tokeniser(left)(rows)[0].table.tolist() == Tokeniser(usual)(rows[:1])[0].table.tolist()


def test_content_never_takes_the_first_position():
    tokenizer = make_tokenizer("{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}")
    tokens = tokenise(tokenizer, CHAT)
    assert (tokens.table[0, ID], tokens.read[0]) == (tokenizer.bos_token_id, 1)


def test_a_template_that_cannot_show_the_text_is_an_error():
    with pytest.raises(ProbelineError, match=r"Row r: .* leaves out a message"):
        tokenise(make_tokenizer("{{ messages[-1].content }}"), CHAT)


@pytest.mark.parametrize("seed", range(4))
def test_a_long_text_is_encoded_in_chunks_to_the_same_tokens(tokenizer, seed, monkeypatch):
    rng = random.Random(seed)
    text = "".join(rng.choices([*WORDS, " ", " ", "   ", "\n", "é", "☕", "12345", "<|eot|>"], k=1500))
    whole = tokenise(tokenizer, [("user", text)]).table
    monkeypatch.setattr("probeline.activations.encoding.CHUNK", 400)
    monkeypatch.setattr("probeline.activations.encoding.MARGIN", 40)
    assert tokenise(tokenizer, [("user", text)]).table.tolist() == whole.tolist()


def test_long_whitespace_is_not_kept_in_memory():
    tokeniser = Tokeniser(make_tokenizer())
    tokeniser([Row(0, (Message("user", "boat"),))])
    tracemalloc.start()
    for extra in range(10):
        tokeniser([Row(0, (Message("user", "boat" + "\n" * (20_000 + extra)),))])
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 100_000
