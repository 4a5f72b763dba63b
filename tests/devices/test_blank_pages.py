import subprocess
import sys

import pytest

from tests.support.tools import require_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

LIBRARY = """
#include <pthread.h>
#include <string.h>
#include <unistd.h>
static char table[32 << 20];
static void *rest(void *unused) { for (;;) pause(); }
void start(int with_thread) {
    pthread_t thread;
    memset(table, 0, sizeof table);
    table[0] = table[5000000] = table[sizeof table - 1] = 7;
    if (with_thread) pthread_create(&thread, 0, rest, 0);
}
int sum(void) { int all = 0; for (size_t i = 0; i < sizeof table; i++) all += table[i]; return all; }
"""
PROGRAM = """
import ctypes, sys, psutil
from stepwatch.daemon.devices.blank_pages import release_blank_pages
library = ctypes.CDLL(sys.argv[1])
library.start(int(sys.argv[2]))
before = psutil.Process().memory_full_info().uss
release_blank_pages("libabsent.so")
release_blank_pages("libdriver.so")
print(round((before - psutil.Process().memory_full_info().uss) / (32 << 20)), library.sum())
"""


@pytest.mark.parametrize(("with_thread", "freed"), [("0", "1"), ("1", "0")])
def test_blank_pages_go_and_data_stays_unless_the_driver_has_a_thread(tmp_path, with_thread, freed):
    library = tmp_path / "libdriver.so.1"
    build = [require_tool("gcc"), "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", library]
    subprocess.run(build, input=LIBRARY, text=True, check=True)
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, library, with_thread], text=True)
    assert output.split() == [freed, "21"]
