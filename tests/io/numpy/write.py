"""Writes the files beside it, which the tests read. It needs NumPy, and the tests do not."""

import importlib
import os
import pathlib
import pickle
import unittest.mock
import zipfile

# By name, so that the type checker does not need NumPy either.
np = importlib.import_module("numpy")

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
FLOATS = [0.5, -2.0, np.inf]
MIXED = {
    "cube": CUBE,
    "fortran": np.asfortranarray(CUBE.astype(">f4")),
    "f64": np.array(FLOATS, ">f8"),
    "f16": np.array(FLOATS, ">f2"),
    "i64": np.array([-(2**62) - 1, 7], ">i8"),
    "i32": np.array([-70000, 7], np.int32),
    "u32": np.array([2**32 - 1, 7], ">u4"),
    "u8": np.array([255, 7], np.uint8),
    "bool": np.array([[True, True], [False, True]]).T,
    "scalar": np.float64(2.5),
    "empty": np.zeros((0, 3), np.float32),
    "layer/größe.0": np.array([1], np.int32),
}


def write_readable() -> None:
    np.save("cube.npy", CUBE)
    np.save("fortran.npy", np.asfortranarray(CUBE))
    np.save("big_endian.npy", CUBE.astype(">f4"))
    for major in (2, 3):
        with pathlib.Path(f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, CUBE, version=(major, 0))
    np.savez("mixed.npz", **MIXED)
    np.savez_compressed("compressed.npz", **MIXED)
    np.savez("nothing.npz")
    # The records that an archive beyond 4 GiB has.
    with unittest.mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
        np.savez_compressed("zip64.npz", **MIXED)
    # In a pipe, sizes follow the data.
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        np.savez(pipe, **MIXED)
    with os.fdopen(reader, "rb") as source:
        pathlib.Path("streamed.npz").write_bytes(source.read())


def write_others() -> None:
    np.save("int16.npy", np.zeros(2, np.int16))
    np.save("complex.npy", np.zeros(2, np.complex64))
    np.save("strings.npy", np.array(["a"]))
    np.save("structured.npy", np.zeros(2, [("a", "f4")]))
    np.savez("objects.npz", config={"rate": 1})
    pathlib.Path("pickle.bin").write_bytes(pickle.dumps([1.0, 2.0]))


if __name__ == "__main__":
    os.chdir(pathlib.Path(__file__).parent)
    write_readable()
    write_others()
