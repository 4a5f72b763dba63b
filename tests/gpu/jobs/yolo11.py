import os
import pathlib

import numpy
from common import DEVICE, report, should_stop
from PIL import Image, ImageDraw

root = pathlib.Path("shapes").absolute()
for folder in ("images/train", "labels/train", "images/val", "labels/val", "config/Ultralytics"):
    (root / folder).mkdir(parents=True)
# Offline: the font that it would download is for plots, which are off.
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_CONFIG_DIR=str(root / "config"))
(root / "config/Ultralytics/Arial.ttf").touch()

from ultralytics import YOLO  # noqa: E402

SIZE = 320 if DEVICE == "cuda" else 64
random = numpy.random.default_rng(0)
for split, count in (("train", 512), ("val", 16)):
    for number in range(count):
        image = Image.fromarray(random.integers(0, 80, (SIZE, SIZE, 3), dtype=numpy.uint8))
        (x, y), kind = random.uniform(0.3, 0.7, 2), number % 2
        box = [SIZE * edge for edge in (x - 0.2, y - 0.2, x + 0.2, y + 0.2)]
        getattr(ImageDraw.Draw(image), ("rectangle", "ellipse")[kind])(box, fill="white")
        image.save(root / f"images/{split}/{number}.jpg")
        (root / f"labels/{split}/{number}.txt").write_text(f"{kind} {x} {y} 0.4 0.4\n")
(root / "data.yaml").write_text(f"path: {root}\ntrain: images/train\nval: images/val\nnames: [box, disc]\n")


def count_steps(trainer):
    optimizer_step = trainer.optimizer_step
    trainer.own_steps = 0

    def counted():
        optimizer_step()
        trainer.own_steps += 1
        if should_stop():
            report(trainer.own_steps)
            raise SystemExit

    trainer.optimizer_step = counted


model = YOLO("yolo11n.yaml")
model.add_callback("on_train_start", count_steps)
model.train(
    data=root / "data.yaml",
    project=root / "runs",
    epochs=10_000,
    imgsz=SIZE,
    batch=16,
    workers=2,
    amp=False,  # its check of AMP downloads a model
    plots=False,
    save=False,
)
