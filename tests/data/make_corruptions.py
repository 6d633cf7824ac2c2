"""Records the corruptions of imagecorruptions-imaug, and ImageMagick's motion blur."""

import io
import subprocess
from pathlib import Path

import numpy as np
import skimage.data
from imagecorruptions import corrupt, get_corruption_names
from PIL import Image

# These draw from NumPy's global generator in a plain order, so a test can repeat the draws.
# The rest draw otherwise, and are compared by how much they change the photo on average.
COMPARED_ON_AVERAGE = ("impulse_noise", "glass_blur", "frost")
NOT_THE_RELEASE = ("elastic_transform",)


def main():
    photo = skimage.data.chelsea()[90:156, 140:206]  # just too large to count as CIFAR
    recorded = {"photo": photo}
    for name in set(get_corruption_names("all")) - set(NOT_THE_RELEASE):
        results = []
        for severity in range(1, 6):
            np.random.seed(severity)
            if name not in COMPARED_ON_AVERAGE:
                results.append(corrupt(photo, severity, name))
                continue
            seeded = [{} if name == "frost" else {"seed": seed} for seed in range(40)]
            draws = np.array([corrupt(photo, severity, name, **seed) for seed in seeded], float)
            results.append(np.abs(draws - photo).mean())
        # The corners suffice, as every pixel is treated alike, and they keep the file small.
        recorded[name] = (
            np.array(results)[:, :24, :24] if name not in COMPARED_ON_AVERAGE else results
        )

    file = io.BytesIO()
    Image.fromarray(photo).save(file, "PNG")
    command = ["convert", "png:-", "-motion-blur", "15x8+31", "png:-"]
    blurred = subprocess.run(command, input=file.getvalue(), capture_output=True, check=True).stdout
    recorded["imagemagick_15x8+31"] = np.asarray(Image.open(io.BytesIO(blurred)))
    np.savez_compressed(Path(__file__).parent / "corruptions.npz", **dict(sorted(recorded.items())))


if __name__ == "__main__":
    main()
