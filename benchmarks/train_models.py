"""Small models whose training steps differ in kind. Each function gives a model and its inputs by name."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

Case = tuple[Any, dict[str, Any]]


class Net(nn.Module):  # type: ignore[misc]
    """A module with these children, whose forward pass is `run(module, x)`."""

    def __init__(self, run: Callable[[Any, Any], Any], **children: Any) -> None:
        super().__init__()
        self.run = run
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x: Any) -> Any:
        return self.run(self, x)


class Product(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any) -> Any:
        ctx.save_for_backward(x, weight)
        return x @ weight.t()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        x, weight = ctx.saved_tensors
        return gradient @ weight, gradient.t() @ x


def frozen(model: Any, *names: str) -> Any:
    for name, parameter in model.named_parameters():
        parameter.requires_grad = parameter.requires_grad and not name.startswith(names)
    return model


def with_lora(layer: Any) -> Any:
    down, up = nn.Linear(layer.in_features, 4, bias=False), nn.Linear(4, layer.out_features, bias=False)
    return Net(lambda net, x: net.base(x) + net.up(net.down(x)), base=layer.requires_grad_(False), down=down, up=up)


def mlp() -> Any:
    return nn.Sequential(nn.Linear(32, 96), nn.GELU(), nn.Dropout(0.1), nn.Linear(96, 32), nn.LayerNorm(32))


def blocks(call: Callable[[Any, Any], Any]) -> Case:
    """Each block is run by `call(block, x)`."""

    def run(net: Any, x: Any) -> Any:
        x = net.stem(x)
        for block in net.blocks:
            x = x + call(block, x)
        return x

    return Net(run, stem=nn.Linear(16, 32), blocks=nn.ModuleList(mlp() for _ in range(3))), {"x": torch.randn(64, 16)}


def autocast(block: Any, x: Any) -> Any:
    with torch.autocast("cpu", torch.bfloat16):
        return block(block(x))


def keeping_products(block: Any, x: Any) -> Any:
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    return checkpoint(block, x, use_reentrant=False, context_fn=contexts)


def cnn() -> Any:
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2),
        nn.Conv2d(16, 16, 3, groups=16, bias=False), nn.BatchNorm2d(16), nn.ReLU6(), nn.Conv2d(16, 32, 1, groups=2),
        nn.Hardswish(), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10),
    )  # fmt: skip


def unet() -> Case:
    def run(net: Any, x: Any) -> Any:
        skip = net.first(x)
        low = net.down(functional.max_pool2d(skip, 2))
        resized = functional.interpolate(low, scale_factor=2, mode="bilinear")
        return net.last(torch.cat([skip, net.up(low), resized], 1))

    def stage(width: int, out: int) -> Any:
        return nn.Sequential(
            nn.Conv2d(width, out, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, out), nn.SiLU()
        )

    up = nn.ConvTranspose2d(16, 8, 2, stride=2, groups=2)
    return Net(run, first=stage(3, 8), down=stage(8, 16), up=up, last=stage(32, 2)), {"x": torch.randn(2, 3, 32, 32)}


def encoder(dropout: float, *freeze: str) -> Case:
    layer = nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
    return frozen(model, *freeze), {"src": torch.randn(2, 40, 32)}


def attention(*freeze: str) -> Case:
    def run(net: Any, x: Any) -> Any:
        mask = torch.ones(24, 24, dtype=torch.bool, device=x.device).tril()
        return functional.scaled_dot_product_attention(
            net.q(x), net.k(x[:, :2]), net.v(x[:, :2]), mask, enable_gqa=True
        )

    model = Net(run, **{name: nn.Linear(16, 16) for name in "qkv"})
    return frozen(model, *freeze), {"x": torch.randn(2, 4, 24, 16)}


def recurrent(kind: Any, *freeze: str, **options: Any) -> Case:
    return frozen(kind(24, 40, **options), *freeze), {"input": torch.randn(9, 7, 24)}


def packed(kind: Any, **options: Any) -> Case:
    def run(net: Any, x: Any) -> Any:
        return net.layers(nn.utils.rnn.pack_padded_sequence(x, [9, 7, 7, 2]))[1]

    return Net(run, layers=kind(24, 20, **options)), {"x": torch.randn(9, 4, 24)}


def bags(**options: Any) -> Case:
    def run(net: Any, x: Any) -> Any:
        return functional.multi_margin_loss(net.head(net.table(x) * net.table(x + 1)), x[:, 0] % 4)

    return Net(run, table=nn.EmbeddingBag(400, 8, **options), head=nn.Linear(8, 4)), {
        "x": torch.arange(192).view(32, 6)
    }


def tied() -> Case:
    def run(net: Any, x: Any) -> Any:
        logits = net.head(net.block(net.block(net.embed(x))))
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), x.flatten()), "logits": logits}

    model = Net(run, embed=nn.Embedding(200, 32), block=mlp(), head=nn.Linear(32, 200, bias=False))
    model.head.weight = model.embed.weight
    return model, {"x": torch.randint(200, (4, 16))}


def vision(name: str, side: int = 64, **options: Any) -> Case:
    import torchvision

    return torchvision.models.get_model(name, num_classes=10, **options), {"x": torch.randn(2, 3, side, side)}


def language(name: str, *, change: Callable[[Any], Any] = lambda _: None, **fields: Any) -> Case:
    import transformers

    kind = getattr(transformers, name)
    sizes = {"vocab_size": 300, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    model, tokens = kind(kind.config_class(**sizes, **fields)), torch.randint(3, 300, (2, 48))
    change(model)
    return model, {"input_ids": tokens, "labels": tokens}


def vit() -> Case:
    import transformers

    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, image_size=48, patch_size=8))
    return model, {"pixel_values": torch.randn(2, 3, 48, 48), "labels": torch.tensor([0, 1])}


def add_lora(model: Any) -> None:
    for layer in model.requires_grad_(False).model.layers:
        own = layer.self_attn
        own.q_proj, own.v_proj = with_lora(own.q_proj), with_lora(own.v_proj)


def checkpointing(is_reentrant: bool) -> Callable[[Any], Any]:
    return lambda model: model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})


llama = partial(language, "LlamaForCausalLM", intermediate_size=96, num_key_value_heads=2)
mixtral = partial(language, "MixtralForCausalLM", intermediate_size=96, num_key_value_heads=2, num_local_experts=4)

QUICK: dict[str, Callable[[], Case]] = {
    "mlp": partial(blocks, lambda block, x: block(x)),
    "checkpoint": partial(blocks, partial(checkpoint, use_reentrant=False)),
    "reentrant checkpoint": partial(blocks, partial(checkpoint, use_reentrant=True)),
    "selective checkpoint": partial(blocks, keeping_products),
    "autocast": partial(blocks, autocast),
    "custom function": partial(blocks, lambda block, x: block[3](Product.apply(x, block[0].weight))),
    "lora": lambda: (nn.Sequential(*(with_lora(nn.Linear(48, 48)) for _ in range(3))), {"input": torch.randn(32, 48)}),
    "tied weights": tied,
    "depthwise cnn": lambda: (cnn(), {"input": torch.randn(2, 3, 32, 32)}),
    "cnn, frozen stem": lambda: (frozen(cnn(), "0.", "1.", "4."), {"input": torch.randn(2, 3, 32, 32)}),
    "cnn, eval mode": lambda: (cnn().eval(), {"input": torch.randn(1, 3, 16, 16, requires_grad=True)}),
    "u-net": unet,
    "encoder": partial(encoder, 0.0),
    "encoder, dropout": partial(encoder, 0.1),
    "attention, values only": partial(attention, "q", "k"),
    "attention, keys only": partial(attention, "q", "v"),
    "lstm": partial(recurrent, nn.LSTM, num_layers=2, bidirectional=True, batch_first=True, dropout=0.1),
    "lstm, frozen": partial(recurrent, nn.LSTM, "weight_hh", bias=False),
    "lstm, projected": partial(recurrent, nn.LSTM, proj_size=16),
    "gru": partial(recurrent, nn.GRU, num_layers=2, batch_first=True),
    "lstm, packed": partial(packed, nn.LSTM, bidirectional=True),
    "embedding bags": partial(bags, mode="sum"),
    "rnn": partial(recurrent, nn.RNN, bidirectional=True),
}
SLOW: dict[str, Callable[[], Case]] = {
    "resnet18": partial(vision, "resnet18"),
    "mobilenet_v2": partial(vision, "mobilenet_v2"),
    "efficientnet_b0": partial(vision, "efficientnet_b0"),
    "vit": vit,
    "llama": llama,
    "llama, eager": partial(llama, attn_implementation="eager"),
    "llama, bfloat16": partial(llama, change=lambda model: model.bfloat16()),
    "llama, lora": partial(llama, change=add_lora),
    "llama, checkpoint": partial(llama, change=checkpointing(False)),
    "llama, reentrant": partial(llama, change=checkpointing(True)),
    "mixtral": mixtral,
    "mixtral, eager experts": partial(mixtral, experts_implementation="eager"),
    "gpt2": partial(language, "GPT2LMHeadModel", bos_token_id=0, eos_token_id=0),
    "bert": partial(language, "BertForMaskedLM", intermediate_size=96),
    "t5": partial(language, "T5ForConditionalGeneration", d_ff=96, d_kv=16, decoder_start_token_id=0),
}


def build(name: str) -> Case:
    torch.manual_seed(0)
    return (QUICK | SLOW)[name]()


def on_meta(model: Any) -> Any:
    """A copy without elements, in which tied weights stay tied."""
    blanks = {id(each): nn.Parameter(each.to("meta"), each.requires_grad) for each in model.parameters()}
    return copy.deepcopy(model, blanks | {id(each): each.to("meta") for each in model.buffers()})
