"""Networks that hear speech or make it."""

from pathlib import Path

import torch
from torch import nn

from bench.cases import Feed
from bench.zoo.tracing import BATCH_AND_LENGTH, export, first_output, transformer


def whisper_encoder(path: Path) -> Feed:
    """The encoder of Whisper's base size, on 30 seconds."""
    whisper = transformer(
        "WhisperModel",
        d_model=512,
        encoder_layers=6,
        decoder_layers=1,
        encoder_attention_heads=8,
        decoder_attention_heads=8,
        encoder_ffn_dim=2048,
    )
    return export(path, whisper.encoder, {"input": torch.randn(1, 80, 3000)}, call=first_output)


def wav2vec2(path: Path, samples: int) -> Feed:
    net = transformer("Wav2Vec2Model")
    return export(path, net, {"input": torch.randn(1, samples)}, BATCH_AND_LENGTH, first_output)


def vocoder(path: Path, frames: int) -> Feed:
    """HiFi-GAN, which makes 256 samples of each frame of a spectrogram."""
    net = transformer(
        "SpeechT5HifiGan", upsample_rates=[8, 8, 2, 2], upsample_kernel_sizes=[16, 16, 4, 4]
    )
    return export(path, net, {"input": torch.randn(1, frames, 80)}, BATCH_AND_LENGTH)


def wide_lstm(path: Path, batch: int) -> Feed:
    """Two bidirectional layers of 512, over 200 frames of 80 features."""
    net = nn.LSTM(80, 512, 2, batch_first=True, bidirectional=True)
    inputs = {"input": torch.randn(1, 200, 80)}
    return export(path, net, inputs, BATCH_AND_LENGTH, lambda net, x: net(x)[0].mean(1), batch)
