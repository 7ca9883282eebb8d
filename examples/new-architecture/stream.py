"""Load the saved probe, and score a text token by token."""

import probeline

TEXT = "Lovely weather today. I get dizzy whenever I stand up. Should I be worried?"

probe = probeline.Probe.load("compared/gated-rolling.probe", trust="gated.py")
store = probeline.extract([TEXT], "one-row", model="HuggingFaceTB/SmolLM2-135M-Instruct")

stream = probe.stream()
for activation, (*_, start, end) in zip(store.activations(0), store.tokens(0), strict=True):
    logit = stream.push(activation)  # the logit of everything so far
    print(f"{TEXT[start:end] or '(template)':12} {logit:7.2f}", "flagged" if logit >= probe.threshold else "")
