"""Half of a GPT-2, in NumPy. The first half also embeds the tokens, and the second picks the next one."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open


class Half:
    def __init__(self, model, is_first):
        config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
        middle, self.heads = config["n_layer"] // 2, config["n_head"]
        self.layers = range(middle) if is_first else range(middle, config["n_layer"])
        wanted = ("wte.", "wpe." if is_first else "ln_f.", *(f"h.{layer}." for layer in self.layers))
        with safe_open(hf_hub_download(model, "model.safetensors"), "numpy") as file:
            names = {name.removeprefix("transformer."): name for name in file.keys()}  # noqa: SIM118
            self.weights = {short: file.get_tensor(name) for short, name in names.items() if short.startswith(wanted)}
        self.pasts = {}
        """Each request's keys and values. A stream cannot go on without those of both halves."""

    def embed(self, request, tokens, start):
        positions = np.arange(start, start + len(tokens))
        return self._run(request, self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][positions], start)

    def choose(self, request, hidden, start):
        last = self._norm(self._run(request, hidden, start)[-1], "ln_f")
        return int(np.argmax(self.weights["wte.weight"] @ last))

    def forget(self, request):
        self.pasts.pop(request, None)

    def _run(self, request, hidden, start):
        past = self.pasts[request] if start else self.pasts.setdefault(request, {})
        for layer in (f"h.{number}" for number in self.layers):
            hidden = hidden + self._attend(layer, self._norm(hidden, f"{layer}.ln_1"), past, start)
            wide = self._linear(self._norm(hidden, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")
            wide = 0.5 * wide * (1 + np.tanh(0.7978845608 * (wide + 0.044715 * wide**3)))
            hidden = hidden + self._linear(wide, f"{layer}.mlp.c_proj")
        return hidden

    def _attend(self, layer, hidden, past, start):
        count = len(hidden)
        parts = self._linear(hidden, f"{layer}.attn.c_attn").reshape(count, 3, self.heads, -1).transpose(1, 2, 0, 3)
        past[layer] = np.concatenate([past[layer], parts[1:]], axis=2) if start else parts[1:]
        queries, (keys, values) = parts[0], past[layer]
        scores = queries @ keys.transpose(0, 2, 1) / queries.shape[-1] ** 0.5
        scores = np.where(np.tri(count, start + count, start, dtype=bool), scores, -np.inf)
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (scores / scores.sum(-1, keepdims=True)) @ values
        return self._linear(mixed.transpose(1, 0, 2).reshape(count, -1), f"{layer}.attn.c_proj")

    def _linear(self, hidden, name):
        return hidden @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _norm(self, hidden, name):
        scaled = (hidden - hidden.mean(-1, keepdims=True)) / np.sqrt(hidden.var(-1, keepdims=True) + 1e-5)
        return scaled * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]
