import pytest
import torch

from probeline.nn import Dense, Scaler, Seeds


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("shape", [(7, 5), (7, 2, 5)])
@pytest.mark.parametrize("biases", [(True, True), (True, False), (False, True), (False, False)])
def test_folded_layers_equal_plain_products_with_their_gradients(shape, biases):
    seeds = Seeds([0, 1])
    layers = Dense(seeds, 5, 4, bias=biases[0]), Dense(seeds, 4, 3, bias=biases[1], relu=True)
    x = noise(*shape).requires_grad_()
    wanted = x if x.ndim == 3 else x[:, None].expand(-1, 2, -1)
    for layer in layers:
        wanted = torch.einsum("nsi,soi->nso", wanted, layer.weight)
        if layer.bias is not None:
            layer.bias.data += noise(*layer.bias.shape)
            wanted = wanted + layer.bias
    found, wanted = layers[0](x, layers[1]), wanted.relu()
    torch.testing.assert_close(found, wanted)
    leaves = [x, *layers[0].parameters(), *layers[1].parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(each, leaves, noise(7, 2, 3)) for each in (found, wanted)))


def test_layers_do_not_fold_across_a_relu():
    with pytest.raises(ValueError, match="ReLU"):
        Dense(Seeds([0]), 2, 2, relu=True)(noise(1, 2), Dense(Seeds([0]), 2, 2))


def test_attention_sinks_do_not_set_the_scale():
    sample = 3 * noise(400, 16) + 2
    sample[::20] *= 140
    z = Scaler.fit(sample)(sample)
    usual = z[torch.arange(400) % 20 > 0]
    assert usual.mean(0).abs().max() < 0.02
    assert (usual.std(0) - 1).abs().max() < 0.02
    torch.testing.assert_close(z[::20].square().mean(1).sqrt(), torch.full((20,), 3.0))


@pytest.mark.parametrize("value", [0.0, 0.1, 1000.3])
def test_constant_features_stay_finite_and_the_input_is_untouched(value):
    sample = torch.full((10, 4), value)
    assert Scaler.fit(sample)(sample).abs().max() <= 3
    assert (sample == value).all()
