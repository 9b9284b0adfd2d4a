"""A tiny model with made-up weights, so that nothing is downloaded. Memory settings are default."""

import json
import tempfile
from pathlib import Path

import vllm
from with_torch import allocate, is_out_of_memory, total_bytes

__all__ = ["allocate", "generate", "is_out_of_memory", "total_bytes"]

MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 1024,
    "max_position_embeddings": 256,
    "torch_dtype": "float16",
}


def generate():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(MODEL))
        engine = vllm.LLM(folder, load_format="dummy", skip_tokenizer_init=True, seed=0)
    sampling = vllm.SamplingParams(temperature=0, max_tokens=8, ignore_eos=True, detokenize=False)
    return engine.generate([{"prompt_token_ids": [1, 2, 3]}], sampling)[0].outputs[0].token_ids
