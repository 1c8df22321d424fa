"""A real one-node Grid Engine, with its state in a scratch folder.

Its daemons listen on every address, so they and their clients get a network of their own that has only loopback.
"""

import os
import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from services.daemons import daemon, program, unavailable, wait_for

PROGRAMS, DEFAULTS = Path("/usr/lib/gridengine"), Path("/usr/share/gridengine")
ISOLATED = ["unshare", "--net", "--uts", "sh", "-c", "ip link set lo up && hostname localhost && echo up && sleep 1d"]


class GridEngine:
    def __init__(self, folder, namespaces):
        self.folder = folder
        #: Put this before a command that must reach the cluster.
        self.prefix = [
            *("nsenter", f"--target={namespaces}", "--net", "--uts", "env", f"SGE_ROOT={folder}", "SGE_CELL=default"),
            *("SGE_QMASTER_PORT=6444", "SGE_EXECD_PORT=6445", f"PATH={PROGRAMS}:{os.environ['PATH']}"),
        ]

    def __call__(self, *command, check=True):
        done = subprocess.run([*self.prefix, *command], capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr + done.stdout
        return done.stdout

    def jobs(self):
        return re.findall(r"(?m)^\s*(\d+) ", self("qstat"))

    def write(self, name, text, **changes):
        """A file of settings, one on each line, with some changed."""
        for setting, value in changes.items():
            text = re.sub(rf"(?m)^{setting}\s.*", f"{setting} {value}", text)
        (self.folder / name).write_text(text)
        return self.folder / name


@contextmanager
def grid_engine():
    """It has the queue all.q, the parallel environment smp and the project 0123."""
    for name in ("unshare", "nsenter", "ip", PROGRAMS / "sge_qmaster"):
        program(name)
    if os.geteuid() != 0:
        unavailable("starting Grid Engine's daemons needs root")
    with tempfile.TemporaryDirectory(prefix="sge-") as name, ExitStack() as stack:
        folder, log = Path(name), Path(name, "log")
        cluster = GridEngine(folder, stack.enter_context(daemon(ISOLATED, log)).pid)
        wait_for(lambda: log.read_text().startswith("up"), "a network of its own", seconds=10)
        _make_cell(cluster)

        def start(command):
            stack.enter_context(daemon([*cluster.prefix, "SGE_ND=true", command], log, cwd=folder))

        start("sge_qmaster")
        wait_for(lambda: cluster("qconf", "-sm", check=False), "Grid Engine's master")
        _configure(cluster)
        start("sge_execd")
        wait_for(lambda: re.search(r"all\.q.*lx-\w+ *\n", cluster("qstat", "-f")), "the Grid Engine node")
        yield cluster


def _make_cell(cluster):
    folder = cluster.folder
    for name in ("default/common", "qmaster", "execd", "spool"):
        (folder / name).mkdir(parents=True)
    (folder / "default/common/act_qmaster").write_text("localhost\n")
    places = {"spooling_params": folder / "spool", "binary_path": PROGRAMS, "qmaster_spool_dir": folder / "qmaster"}
    cluster.write("default/common/bootstrap", (DEFAULTS / "default-bootstrap").read_text(), admin_user="none", **places)
    settings = {"execd_spool_dir": folder / "execd", "mailer": "/bin/true", "min_uid": 0, "min_gid": 0}
    config = cluster.write("config", (DEFAULTS / "default-configuration").read_text(), login_shells="none", **settings)
    cluster("spoolinit", "berkeleydb", "libspoolb", folder / "spool", "init")
    cluster("spooldefaults", "configuration", config)
    cluster("spooldefaults", "complexes", DEFAULTS / "util/resources/centry")
    cluster("spooldefaults", "usersets", DEFAULTS / "util/resources/usersets")
    cluster("spooldefaults", "managers", "root")


def _configure(cluster):
    cluster("qconf", "-as", "localhost")
    cluster("qconf", "-Msconf", cluster.write("scheduler", cluster("qconf", "-ssconf"), schedule_interval="0:0:1"))
    cluster("qconf", "-Aprj", cluster.write("project", "name 0123\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n"))
    parallel = (
        "pe_name smp\nslots 8\nuser_lists NONE\nxuser_lists NONE\nstart_proc_args NONE\nstop_proc_args NONE\n"
        "allocation_rule $pe_slots\ncontrol_slaves FALSE\njob_is_first_task TRUE\nurgency_slots min\n"
        "accounting_summary FALSE\nqsort_args NONE\n"
    )
    cluster("qconf", "-Ap", cluster.write("parallel", parallel))
    queue = {"qname": "all.q", "hostlist": "localhost", "load_thresholds": "NONE", "pe_list": "smp", "slots": 8}
    cluster("qconf", "-Aq", cluster.write("queue", cluster("qconf", "-sq"), **queue))
