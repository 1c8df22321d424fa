"""Write the two files of CIFAR-10 images (Krizhevsky, Nair and Hinton) that benchmarks and tests read.

    python benchmarks/cifar10_files.py [FOLDER]

FOLDER holds cifar-10-binary.tar.gz or its .bin files. Without it, the archive (170 MB) is downloaded into your cache.
The files go in the working folder: cifar10-first4000.npz has the first 4000 training images, and cifar10-plane-car.npz
has all the airplanes and automobiles, with their test images.
"""

import argparse

import harness
import numpy as np

from spectral_workflows.inputs import describe_input, load_dataset

SHAPE = (-1, 32, 32, 3)

if __name__ == "__main__":
    harness.start()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?")
    folder = parser.parse_args().folder
    data = load_dataset(describe_input("cifar10", {"kind": "cifar10", "folder": folder, "download": not folder}))
    x, y, x_test, y_test = data.x.reshape(SHAPE), data.labels, data.x_test.reshape(SHAPE), data.test_labels
    np.savez("cifar10-first4000.npz", x=x[:4000], y=y[:4000])
    np.savez("cifar10-plane-car.npz", x=x[y < 2], y=y[y < 2], x_test=x_test[y_test < 2], y_test=y_test[y_test < 2])
    print("Wrote cifar10-first4000.npz and cifar10-plane-car.npz")
