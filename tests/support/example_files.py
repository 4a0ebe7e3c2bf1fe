"""Tiny stand-ins for the files that the manual's examples name. A folder that exists wins over a hub name."""

import json

import numpy as np
import onnx
from checkpoints import save_checkpoint, save_image_checkpoint
from PIL import Image
from profiling_fakes import scripted_report

TEXT_MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased", "bert-base")
IMAGE_MODELS = ("microsoft/resnet-50", "timm/mobilenetv3_small_100.lamb_in1k")
PREPROCESSING = json.dumps({"image_processor_type": "ViTImageProcessor", "size": 16})


def write_example_files(folder):
    from tflite_files import write_tflite

    random, text, image, exported = np.random.default_rng(0), folder / "text", folder / "image", folder / "MODEL"
    save_checkpoint(text, layers=1, width=32, heads=2, vocab_size=8000, max_position_embeddings=128)
    (text / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "a", "of", "and", "."]))
    save_image_checkpoint(image, "resnet", "ForImageClassification", hidden_sizes=[16], depths=[1])
    exported.mkdir()
    onnx.save(_classifier(random), exported / "model.onnx")
    for place in folder, image, exported:
        (place / "preprocessor_config.json").write_text(PREPROCESSING)
    (folder / "photographs").mkdir()
    for number in range(30):
        pixels = random.integers(256, size=(20, 24, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"photographs/{number}.jpg")

    links = dict.fromkeys(TEXT_MODELS, text) | dict.fromkeys(IMAGE_MODELS, image)
    links |= dict.fromkeys(("model.onnx", "old.onnx", "new.onnx"), exported / "model.onnx")
    for name, target in {**links, "cat.jpg": folder / "photographs/0.jpg"}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    write_tflite(folder / "shipped.tflite")
    (folder / "queries.txt").write_text("the first\nand a second.\n")
    for name, ms in ("before.json", 20), ("after.json", 10):
        (folder / name).write_text(scripted_report([ms] * 10).model_dump_json())


def _classifier(random):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]> tiny (float[batch, 3, height, width] images) => (logits) {
            patches = Conv<strides = [4, 4]>(images, filters)
            active = Relu(patches)
            pooled = GlobalAveragePool(active)
            flat = Flatten(pooled)
            logits = MatMul(flat, classes)
        }
    """)
    for name, shape in ("filters", (32, 3, 4, 4)), ("classes", (32, 20)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name))
    return model
