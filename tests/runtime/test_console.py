import subprocess
import sys

START_METHOD = """
import multiprocessing
from noisyfilter.runtime.console import logger, progress
logger.info("%d steps", len(list(progress(range(3), "Counting"))))
print(multiprocessing.get_start_method(allow_none=True))
"""


def test_bars_and_log_lines_leave_the_start_method_to_the_user():
    run = subprocess.run([sys.executable, "-c", START_METHOD], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("None\n", "noisyfilter: 3 steps\n")
