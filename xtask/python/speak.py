"""Have espeak-ng say a sentence into a 16 kHz mono WAV: speak.py SENTENCE OUTPUT."""

import shutil
import subprocess
import sys
import wave

import numpy as np

RATE = 16000


def speak(sentence: str, output: str) -> None:
    if not shutil.which("espeak-ng"):
        sys.exit("espeak-ng is needed to make the test speech; install the package of that name")
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-w", output, sentence], check=True)
    with wave.open(output) as source:
        samples = np.frombuffer(source.readframes(source.getnframes()), dtype=np.int16)
        length = len(samples) * RATE // source.getframerate()
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    with wave.open(output, "wb") as target:
        target.setnchannels(1)
        target.setsampwidth(2)
        target.setframerate(RATE)
        target.writeframes(resampled.clip(-32768, 32767).astype(np.int16).tobytes())


if __name__ == "__main__":
    speak(*sys.argv[1:])
