"""Tiny random-weight checkpoints saved by transformers or timm, with inputs for them and transformers' own answers."""

import numpy as np

FAMILIES = ("bert", "roberta", "xlm-roberta", "distilbert")
HEADS = ("", "ForMaskedLM", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering")


def make_model(family="bert", head="", *, width=24, heads=3, layers=2, seed=0, **options):
    """A transformers model with every parameter random: the usual zero biases and unit gains would hide mistakes."""
    import torch
    import transformers

    sizes = {"hidden_size": width, "num_attention_heads": heads, "num_hidden_layers": layers}
    sizes["hidden_dim" if family == "distilbert" else "intermediate_size"] = 2 * width + 4
    sizes |= {"vocab_size": 50, "max_position_embeddings": 40, "num_labels": 2 if "Question" in head else 3}
    config = transformers.AutoConfig.for_model(family, **sizes | options)
    model = getattr(transformers, f"AutoModel{head}").from_config(config, attn_implementation="eager")
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            is_gain = name.lower().endswith("norm.weight")
            parameter.normal_(float(is_gain), width**-0.5, generator=generator)
    return model.eval()


def save_checkpoint(folder, family="bert", head="", **options):
    """Saves `make_model`'s model in `folder` and returns it."""
    model = make_model(family, head, **options)
    model.save_pretrained(folder)
    return model


def save_image_checkpoint(folder, family, head="", **options):
    import transformers

    sizes = {
        "vit": {"hidden_size": 24, "num_attention_heads": 3, "num_hidden_layers": 2, "intermediate_size": 52},
        "resnet": {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 2]},
    }
    usual = sizes[family] | {"num_labels": 5} | ({"image_size": 16, "patch_size": 4} if family == "vit" else {})
    config = transformers.AutoConfig.for_model(family, **usual | options)
    model = _randomised(getattr(transformers, f"AutoModel{head}").from_config(config))
    model.save_pretrained(folder)
    return model


def save_timm_checkpoint(folder, architecture, **options):
    from benchmarks.timm_import import import_timm

    timm = import_timm()
    model = _randomised(timm.create_model(architecture, **options))
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model


def _randomised(model):
    """Random biases, gains and batch statistics, with weights that keep a deep network's values near 1."""
    import torch

    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            tensor.normal_(0, tensor[0].numel() ** -0.5, generator=generator)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.5, generator=generator)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.2, generator=generator)
    return model.eval()


def padded_batch(config, lengths=(9, 4, 1), *, left=False, seed=0):
    """Rows with these numbers of real tokens, padded to the longest."""
    random = np.random.default_rng(seed)
    shape = (len(lengths), max(lengths))
    mask = (np.arange(shape[1]) < np.array(lengths)[:, None]).astype(np.int64)
    mask = mask[:, ::-1].copy() if left else mask
    ids = np.where(mask, random.integers(3, config.vocab_size, shape), config.pad_token_id)
    inputs = {"input_ids": ids, "attention_mask": mask}
    if config.model_type != "distilbert":
        inputs["token_type_ids"] = random.integers(0, config.type_vocab_size, shape)
    return inputs


def reference_outputs(model, inputs):
    """What transformers computes, in its order. A masked-language model gives its bare encoder's outputs."""
    import torch

    if type(model).__name__.endswith(("ForMaskedLM", "ForPreTraining")):
        model = model.base_model
    with torch.no_grad():
        outputs = model(**{name: torch.tensor(array) for name, array in inputs.items()})
    return {name: tensor.numpy() for name, tensor in outputs.items()}
