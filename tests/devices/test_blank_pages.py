import subprocess
import sys

import pytest

from tests.support.tools import build_library

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

LIBRARY = """
#define _GNU_SOURCE
#include <pthread.h>
#include <string.h>
#include <unistd.h>
static char table[32 << 20];
static void *rest(void *unused) { for (;;) pause(); }
void start(const char *name) {
    pthread_t thread;
    memset(table, 0, sizeof table);
    table[0] = table[5000000] = table[sizeof table - 1] = 7;
    pthread_create(&thread, 0, rest, 0);
    pthread_setname_np(thread, name);
}
int sum(void) { int all = 0; for (size_t i = 0; i < sizeof table; i++) all += table[i]; return all; }
"""
PROGRAM = """
import ctypes, sys, psutil
from stepwatch.daemon.devices.blank_pages import release_blank_pages
library = ctypes.CDLL(sys.argv[1])
library.start(sys.argv[2].encode())
before = psutil.Process().memory_full_info().uss
release_blank_pages("libabsent.so", bystanders="cuda")
release_blank_pages("libdriver.so", bystanders="cuda")
print(round((before - psutil.Process().memory_full_info().uss) / (32 << 20)), library.sum())
"""


@pytest.mark.parametrize(("thread", "freed"), [("cuda00001c00008", "1"), ("driver", "0")])
def test_blank_pages_go_and_data_stays_unless_the_driver_has_its_own_thread(tmp_path, thread, freed):
    library = tmp_path / "libdriver.so.1"
    build_library(library, LIBRARY, "-pthread")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, library, thread], text=True)
    assert output.split() == [freed, "21"]
