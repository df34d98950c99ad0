"""Each family of backbone, tiny and untrained, against the features that its own docs give."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import tokenizers
import torch
import transformers as tf
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

import noisyfilter as nf
from noisyfilter.data import ArraySamples, DatasetSamples
from noisyfilter.data.datasets import Reading
from noisyfilter.embed import Pass

TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
TINY |= {"num_attention_heads": 2}
VISION = {**TINY, "image_size": 32, "patch_size": 8}
TEXT = {**TINY, "vocab_size": 20, "max_position_embeddings": 12, "bos_token_id": 2}
TEXT |= {"eos_token_id": 1, "pad_token_id": 0}
RNG = np.random.default_rng(0)
PICTURES = [Image.fromarray(RNG.integers(0, 256, (32, 32, 3), np.uint8)) for _ in range(5)]
TEXTS = [" ".join(f"w{word}" for word in RNG.integers(3, 20, size)) for size in (3, 9, 5, 30, 1)]
CLIPS = [RNG.normal(0, 0.1, size).astype(np.float32) for size in (4000, 4000, 9600, 1600)]


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def features(folder, inputs, size=None):
    samples = ArraySamples(inputs, np.arange(len(inputs)) % 2)
    return nf.Pretrained(folder, size).read(
        Pass(samples, np.arange(len(inputs)), torch.device("cpu"))
    )


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def tokenizer(masks=True, **special):
    words = {"<pad>": 0, "</s>": 1, "<s>": 2} | {f"w{word}": word for word in range(3, 20)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "<pad>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    core.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 2), ("</s>", 1)]
    )
    names = ["input_ids", "attention_mask"] if masks else ["input_ids"]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", model_input_names=names, **special
    )


def one_by_one(function, tokens, **options):
    """Each text alone, so that no padding of a batch can have a say."""
    options = {"return_tensors": "pt", "truncation": True, "max_length": 12, **options}
    return torch.cat([function(tokens([text], **options)) for text in TEXTS])


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("size", [None, 48])
@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_both_sides_of_a_two_tower_model(family, size, tmp_path):
    config = getattr(tf, f"{family}Config")(text_config=TEXT, vision_config=VISION)
    sides = {"height": 32, "width": 32}
    processor = getattr(tf, f"{family}ImageProcessor")(size=sides, crop_size=sides)
    model, _ = saved(tmp_path, getattr(tf, f"{family}Model")(config), processor)
    tokens = tokenizer(masks=family == "CLIP", pad_token="<pad>")
    tokens.save_pretrained(tmp_path)

    pictures = [picture.resize((size or 32,) * 2) for picture in PICTURES]
    output = model(
        **processor(pictures, do_resize=False, do_center_crop=False, return_tensors="pt"),
        **tokens(TEXTS, padding="max_length", truncation=True, max_length=12, return_tensors="pt"),
        interpolate_pos_encoding=bool(size),
    )
    assert_close(nn.functional.normalize(features(tmp_path, PICTURES, size)), output.image_embeds)
    assert_close(nn.functional.normalize(features(tmp_path, TEXTS)), output.text_embeds)


@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("CLIPVisionModel", "pooler_output"),
        ("CLIPVisionModelWithProjection", "image_embeds"),
        ("SiglipVisionModel", "pooler_output"),
    ],
)
def test_an_image_tower_saved_alone(kind, output, tmp_path):
    kind = getattr(tf, kind)
    processor = tf.CLIPImageProcessor(size=32, crop_size=32)
    model, _ = saved(tmp_path, kind(kind.config_class(**VISION)), processor)
    expected = model(**processor(PICTURES, return_tensors="pt"))[output]
    assert_close(features(tmp_path, PICTURES), expected)


@pytest.mark.parametrize(
    ("kind", "output"),
    [("CLIPTextModelWithProjection", "text_embeds"), ("SiglipTextModel", "pooler_output")],
)
def test_a_text_tower_saved_alone(kind, output, tmp_path):
    kind = getattr(tf, kind)
    model, tokens = saved(tmp_path, kind(kind.config_class(**TEXT)), tokenizer(pad_token="<pad>"))
    expected = one_by_one(lambda batch: model(**batch)[output], tokens, padding="max_length")
    assert_close(features(tmp_path, TEXTS), expected)


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    config = tf.ViTMAEConfig(**VISION)
    model, processor = saved(tmp_path, tf.ViTMAEModel(config), tf.ViTImageProcessor(size=32))
    model = tf.ViTMAEModel.from_pretrained(tmp_path, mask_ratio=0.0)
    expected = model(**processor(PICTURES, return_tensors="pt")).last_hidden_state[:, 0]
    assert_close(features(tmp_path, PICTURES), expected)


def test_a_timm_transformer_at_another_size(tmp_path):
    name, tiny = "vit_tiny_patch16_224", {"embed_dim": 24, "depth": 1}
    model = timm.create_model(name, **tiny)
    timm.models._hub.save_for_hf(model, tmp_path, model_args=tiny, safe_serialization=True)
    resizing = timm.create_model(name, dynamic_img_size=True, **tiny).eval()
    resizing.load_state_dict(model.state_dict())
    mean, spread = (torch.tensor(model.pretrained_cfg[part]) for part in ("mean", "std"))
    x = ((torch.tensor(np.stack(PICTURES)) / 255 - mean) / spread).permute(0, 3, 1, 2)
    expected = resizing.forward_head(resizing.forward_features(x), pre_logits=True)
    assert_close(features(tmp_path, PICTURES, 32), expected)


@pytest.mark.parametrize("kind", ["T5ForConditionalGeneration", "T5EncoderModel"])
def test_an_encoder_decoder_gives_the_mean_of_its_encoder(kind, tmp_path):
    config = tf.T5Config(vocab_size=20, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    model, tokens = saved(tmp_path, getattr(tf, kind)(config), tokenizer(pad_token="<pad>"))
    expected = one_by_one(lambda batch: model.encoder(**batch)[0].mean(1), tokens, max_length=99)
    assert_close(features(tmp_path, TEXTS), expected)


def test_a_decoder_without_a_padding_token_gives_the_mean_of_its_tokens(tmp_path):
    config = tf.GPT2Config(vocab_size=20, n_positions=12, n_embd=16, n_layer=1, n_head=2)
    model, tokens = saved(tmp_path, tf.GPT2LMHeadModel(config), tokenizer(padding_side="left"))
    expected = one_by_one(lambda batch: model.transformer(**batch)[0].mean(dim=1), tokens)
    assert_close(features(tmp_path, TEXTS), expected)


POOLING = [
    ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda h: h[0]),
    ({"pooling_mode_lasttoken": True}, lambda h: h[-1]),
    ({"pooling_mode_max_tokens": True}, lambda h: h.amax(dim=0)),
    ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda h: h.sum(dim=0) / len(h) ** 0.5),
    (
        {"pooling_mode": ["weightedmean"]},
        lambda h: torch.tensor(np.average(h, 0, np.arange(1, len(h) + 1))).float(),
    ),
]


@pytest.mark.parametrize(("settings", "pool"), POOLING)
def test_a_sentence_model_pools_and_projects_as_its_files_say(settings, pool, tmp_path):
    model, tokens = saved(
        tmp_path, tf.BertModel(tf.BertConfig(**TEXT)), tokenizer(pad_token="<pad>")
    )
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense", "Normalize": "3"}
    dense = {"in_features": 16, "out_features": 6, "bias": True}
    files = {
        "modules.json": [
            {"type": f"sentence_transformers.models.{kind}", "path": path}
            for kind, path in paths.items()
        ],
        "sentence_bert_config.json": {"max_seq_length": 8},
        "1_Pooling/config.json": settings,
        "2_Dense/config.json": dense | {"activation_function": "torch.nn.modules.activation.Tanh"},
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(content))
    linear = nn.Linear(16, 6)
    safetensors.torch.save_file(
        linear.state_dict(prefix="linear."), tmp_path / "2_Dense/model.safetensors"
    )
    pooled = one_by_one(lambda batch: pool(model(**batch)[0][0])[None], tokens, max_length=8)
    assert_close(features(tmp_path, TEXTS), nn.functional.normalize(linear(pooled).tanh()))


def wav2vec2(folder):
    convolutions = {"conv_dim": (8, 8), "conv_stride": (8, 8), "conv_kernel": (16, 8)}
    config = tf.Wav2Vec2Config(**TINY, **convolutions, num_conv_pos_embeddings=16)
    return saved(folder, tf.Wav2Vec2ForCTC(config), tf.Wav2Vec2FeatureExtractor())


def test_wav2vec2_hears_clips_of_any_length_as_it_does_alone(tmp_path):
    model, extractor = wav2vec2(tmp_path)
    batches = [extractor(clip, sampling_rate=16_000, return_tensors="pt") for clip in CLIPS]
    expected = torch.cat([model.wav2vec2(**batch)[0].mean(dim=1) for batch in batches])
    assert_close(features(tmp_path, CLIPS), expected)
    assert_close(features(tmp_path, [torch.tensor(clip).expand(2, -1) for clip in CLIPS]), expected)
    with pytest.raises(ValueError, match="needs waveforms"):
        features(tmp_path, np.zeros((4, 80, 100)))


def test_a_clip_that_names_its_rate_is_resampled(tmp_path):
    wav2vec2(tmp_path)

    def tones(rate):
        waves = [np.sin(2 * np.pi * pitch * np.arange(rate) / rate) for pitch in (220, 440, 880)]
        return [{"audio": {"array": wave, "sampling_rate": rate}} for wave in waves]

    distances = torch.cdist(features(tmp_path, tones(8000)), features(tmp_path, tones(16_000)))
    assert distances.diagonal().max() < 0.1 * distances.fill_diagonal_(torch.inf).min()


def test_whispers_encoder_is_averaged_over_the_frames_that_hold_sound(tmp_path):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{name}": sizes[name] for name in sizes for side in ("encoder", "decoder")}
    config = tf.WhisperConfig(d_model=16, max_source_positions=50, **sizes)
    extractor = tf.WhisperFeatureExtractor(chunk_length=1)
    model, _ = saved(tmp_path, tf.WhisperForConditionalGeneration(config), extractor)
    frames = model.model.encoder(**extractor(CLIPS, sampling_rate=16_000, return_tensors="pt"))[0]
    expected = [own[:count].mean(dim=0) for own, count in zip(frames, (13, 13, 30, 5), strict=True)]
    assert_close(features(tmp_path, CLIPS), torch.stack(expected))


def test_batches_from_workers_take_no_shared_memory(tmp_path):
    saved(tmp_path, tf.ViTModel(tf.ViTConfig(**VISION)), tf.ViTImageProcessor(size=32))
    expected = features(tmp_path, PICTURES)

    def full(*args, **kwargs):
        raise RuntimeError("No space left on device")

    def without_shared_memory(worker):
        torch.UntypedStorage._share_fd_cpu_ = torch.UntypedStorage._share_filename_cpu_ = full

    items = [(picture, 0) for picture in PICTURES] * 205
    options = {"multiprocessing_context": "fork", "worker_init_fn": without_shared_memory}
    reading = Reading.of(DataLoader(items, num_workers=1, **options))
    reading.workers["timeout"] = 20  # A batch that cannot be sent never arrives.
    job = Pass(DatasetSamples(items, None, reading), np.arange(len(items)), torch.device("cpu"))
    assert_close(nf.Pretrained(tmp_path).read(job)[-5:], expected)
