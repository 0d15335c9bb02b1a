"""delta_net against the layer of Qwen3.5 in transformers."""

import pytest
import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5GatedDeltaNet, Qwen3_5TextConfig

KEY_HEADS, HEADS, N, SIZE = 2, 6, 16, 32


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("cut", [1, 2, 70])
@pytest.mark.parametrize("magnitude", [1, 1e-3])  # small keys show where epsilon goes
def test_delta_net(op, device, cut, magnitude):
    config = Qwen3_5TextConfig(
        hidden_size=HEADS * SIZE,
        num_hidden_layers=1,
        linear_num_key_heads=KEY_HEADS,
        linear_num_value_heads=HEADS,
        linear_key_head_dim=N,
        linear_value_head_dim=SIZE,
    )
    layer = Qwen3_5GatedDeltaNet(config, 0).requires_grad_(False)
    layer.out_proj = torch.nn.Identity()
    layer.A_log.uniform_(-5, 1)
    layer.dt_bias.normal_()
    layer.norm.weight.normal_()
    layer.in_proj_qkv.weight *= magnitude
    hidden = torch.randn(90, HEADS * SIZE)

    # The checkpoint keeps together the heads that share a key head, and the op takes them in turn.
    order = torch.arange(HEADS).view(KEY_HEADS, -1).T.flatten()
    keys = 2 * KEY_HEADS * N
    channels = torch.cat([torch.arange(keys), keys + torch.arange(HEADS * SIZE).view(HEADS, -1)[order].flatten()])
    inputs = [
        layer.in_proj_qkv(hidden)[:, channels],
        layer.in_proj_a(hidden)[:, order],
        layer.in_proj_b(hidden)[:, order],
        layer.in_proj_z(hidden).view(-1, HEADS, SIZE)[:, order],
    ]
    weights = [layer.conv1d.weight[channels, 0], -layer.A_log.exp()[order], layer.dt_bias[order], layer.norm.weight]
    got = op("delta_net", *inputs, *weights, cut, N, config.rms_norm_eps, device=device)
    wanted = layer(hidden[None])[0].view(-1, HEADS, SIZE)[:, order]
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5 * wanted.abs().max())
