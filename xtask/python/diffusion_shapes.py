"""The names and shapes of the tensors in a Stable Diffusion 1.x pipeline."""

from typing import Any

Config = dict[str, Any]


class Table(dict[str, tuple[int, ...]]):
    def layer(self, name: str, *shape: int, bias: bool = True) -> None:
        self[f"{name}.weight"] = shape
        if bias:
            self[f"{name}.bias"] = shape[:1]

    def conv(self, name: str, inputs: int, outputs: int, side: int = 3) -> None:
        self.layer(name, outputs, inputs, side, side)

    def residual(self, name: str, inputs: int, outputs: int, time: int = 0) -> None:
        self.layer(f"{name}.norm1", inputs)
        self.conv(f"{name}.conv1", inputs, outputs)
        self.layer(f"{name}.norm2", outputs)
        self.conv(f"{name}.conv2", outputs, outputs)
        if time:
            self.layer(f"{name}.time_emb_proj", outputs, time)
        if inputs != outputs:
            self.conv(f"{name}.conv_shortcut", inputs, outputs, 1)

    def transformer(self, name: str, width: int, prompt: int) -> None:
        block = f"{name}.transformer_blocks.0"
        self.layer(f"{name}.norm", width)
        for end in ["proj_in", "proj_out"]:
            self.conv(f"{name}.{end}", width, width, 1)
        for index in [1, 2, 3]:
            self.layer(f"{block}.norm{index}", width)
        for attention, source in [("attn1", width), ("attn2", prompt)]:
            for part, inputs in [("to_q", width), ("to_k", source), ("to_v", source)]:
                self.layer(f"{block}.{attention}.{part}", width, inputs, bias=False)
            self.layer(f"{block}.{attention}.to_out.0", width, width)
        self.layer(f"{block}.ff.net.0.proj", 8 * width, width)
        self.layer(f"{block}.ff.net.2", width, 4 * width)


def text_encoder(config: Config) -> Table:
    table, width, inner = Table(), config["hidden_size"], config["intermediate_size"]
    for name, key in [("token", "vocab_size"), ("position", "max_position_embeddings")]:
        table.layer(f"text_model.embeddings.{name}_embedding", config[key], width, bias=False)
    for index in range(config["num_hidden_layers"]):
        layer = f"text_model.encoder.layers.{index}"
        for part in ["q", "k", "v", "out"]:
            table.layer(f"{layer}.self_attn.{part}_proj", width, width)
        table.layer(f"{layer}.layer_norm1", width)
        table.layer(f"{layer}.layer_norm2", width)
        table.layer(f"{layer}.mlp.fc1", inner, width)
        table.layer(f"{layer}.mlp.fc2", width, inner)
    table.layer("text_model.final_layer_norm", width)
    return table


def unet(config: Config) -> Table:
    table, widths, depth = Table(), config["block_out_channels"], config["layers_per_block"]
    current, time, last = widths[0], 4 * widths[0], len(widths) - 1

    def stage(block: str, index: int, inputs: int, width: int, attends: bool) -> int:
        table.residual(f"{block}.resnets.{index}", inputs, width, time)
        if attends:
            table.transformer(f"{block}.attentions.{index}", width, config["cross_attention_dim"])
        return width

    table.layer("time_embedding.linear_1", time, current)
    table.layer("time_embedding.linear_2", time, time)
    table.conv("conv_in", 4, current)
    skips = [current]
    for level, width in enumerate(widths):
        for index in range(depth):
            current = stage(f"down_blocks.{level}", index, current, width, level < last)
            skips.append(width)
        if level < last:
            table.conv(f"down_blocks.{level}.downsamplers.0.conv", width, width)
            skips.append(width)
    for index in range(2):
        stage("mid_block", index, current, current, index == 0)
    for level, width in enumerate(reversed(widths)):
        for index in range(depth + 1):
            current = stage(f"up_blocks.{level}", index, current + skips.pop(), width, level > 0)
        if level < last:
            table.conv(f"up_blocks.{level}.upsamplers.0.conv", width, width)
    table.layer("conv_norm_out", current)
    table.conv("conv_out", current, 4)
    return table


def vae(config: Config) -> Table:
    """Includes the encoder, which text-to-image never reads, as published folders do."""
    table, widths, depth = Table(), config["block_out_channels"], config["layers_per_block"]
    halves = [
        ("encoder", "down", widths, depth, 3, 8),
        ("decoder", "up", widths[::-1], depth + 1, 4, 3),
    ]
    for half, way, levels, count, inputs, outputs in halves:
        current = levels[0]
        table.conv(f"{half}.conv_in", inputs, current)
        for level, width in enumerate(levels):
            block = f"{half}.{way}_blocks.{level}"
            for index in range(count):
                table.residual(f"{block}.resnets.{index}", current, width)
                current = width
            if level < len(levels) - 1:
                table.conv(f"{block}.{way}samplers.0.conv", width, width)
        for index in range(2):
            table.residual(f"{half}.mid_block.resnets.{index}", widths[-1], widths[-1])
        table.layer(f"{half}.mid_block.attentions.0.group_norm", widths[-1])
        for part in ["query", "key", "value", "proj_attn"]:
            table.layer(f"{half}.mid_block.attentions.0.{part}", widths[-1], widths[-1])
        table.layer(f"{half}.conv_norm_out", current)
        table.conv(f"{half}.conv_out", current, outputs)
    table.conv("quant_conv", 8, 8, 1)
    table.conv("post_quant_conv", 4, 4, 1)
    return table
