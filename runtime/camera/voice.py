"""A process that speaks each line of its input, and answers with an empty line when it has.

pyttsx3 cannot share the loop's process: it wants the main thread on macOS, prints to stdout, and on Linux
plays through `os.system`, which makes the whole process ignore Ctrl-C meanwhile.
"""

import shutil
import sys
import threading

LONGEST_SENTENCE = 30.0  # seconds


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    try:
        import pyttsx3

        engine = pyttsx3.init()
    except Exception as error:  # each of its drivers fails in its own way
        remedy = "pip install 'edgecap[speech]', and on Linux apt install espeak-ng"
        print(" ".join(f"{error}; {remedy}".split()), file=answers)
        return
    if sys.platform == "linux" and not shutil.which("aplay"):
        print("there is no aplay; apt install alsa-utils", file=answers)
        return
    finished = threading.Event()
    engine.connect("finished-utterance", lambda **_: finished.set())
    print(file=answers, flush=True)
    for line in sys.stdin.buffer:
        finished.clear()
        if engine.driver_name != "espeak":
            # An idle pyttsx3 2.99 starts the sentence at once, and `runAndWait` then cuts it off.
            engine.proxy.setBusy(True)
        engine.say(line.decode().strip())
        engine.runAndWait()
        finished.wait(LONGEST_SENTENCE)  # with espeak, the first runAndWait returns before it has spoken
        print(file=answers, flush=True)


if __name__ == "__main__":
    main()
