"""Inputs that chance seldom makes: huge, deeply nested, or small and expanding hugely. Each is made when it is run."""

_K = 1000
_NODES = "NodeName=n[1-2000] CPUs=4\nPartitionName=p Nodes=ALL\n"
_DUMP = "Cluster - c\n"
_SACCT = "JobID|Submit|Start|End|AllocTRES|NodeList\n1|1772442000|1772442000|1772442060|cpu=1|"
_BARRED = "JobID|JobName|Submit|Comment|Start|WorkDir|End|AllocTRES\n"


def _each(pattern, count, between=""):
    return between.join(pattern.format(n=number, next=number + 1) for number in range(count))


def _scattered(count):
    return ",".join(f"r{number * 7 % 9973}c{number * 13 % 997}n{number % 89}" for number in range(count))


HARD = {
    "constraint": {
        "a deep nest": lambda: "or(" * _K + "a=b" + ")" * _K,
        "a chain of delays": lambda: "timed,1,opportunities," * 180 + "a=b",
    },
    "host-list": {
        "a product of ranges": lambda: "n" + "[1-999999999999999999]" * 250,
        "open brackets": lambda: "[" * 128 * _K,
        "names that hardly fold": lambda: _scattered(8 * _K),
        "long numbers": lambda: f"n{'9' * 20}1,n{'9' * 20}2,m{'9' * 200}",
    },
    "fleet-hosts": {"a product of ranges": lambda: "n" + "[1-999999999999999999]" * 250},
    "slurm-host-list": {
        "open brackets": lambda: "[" * 128 * _K,
        "a product of ranges": lambda: "n" + "[1-200000]" * 10 * _K,
        "many long names": lambda: "n" * 100 * _K + "[1-200000]",
    },
    "job-ids": {"open brackets": lambda: "[" * 128 * _K},
    "array": {"overlapping ranges": lambda: "0-999999999," * 20 * _K + "0"},
    "duration": {"digits": lambda: "pt" + "1" * 128 * _K, "a huge number": lambda: "9" * 99 + "w"},
    "moment": {"the first day": lambda: "0001-01-01", "the last": lambda: "9999-12-31T23:59:59-23:00"},
    "slurm-moment": {"hyphens": lambda: "-1:" * 40 * _K + "\n", "the first day": lambda: "0001-01-01"},
    "sbatch": {
        "one word of many pieces": lambda: "#SBATCH -J " + "\\a" * 128 * _K,
        "a long type of GPU": lambda: "#SBATCH --gres=gpu:" + "a" * 250 * _K + ":x",
        "open brackets": lambda: "#SBATCH -d afterok:" + "[" * 250 * _K,
        "a name many times": lambda: "#SBATCH -J " + "a" * 120 * _K + " -o " + "%x" * 60 * _K,
        "many features and sizes": lambda: "#SBATCH -p " + "gpu," * 30 * _K + " -C " + "ib," * 30 * _K,
        "a limit past any date": lambda: "#SBATCH -t 999999999-0 --deadline=now+1day",
        "a limit past any duration": lambda: "#SBATCH -t 999999999-999999999",
        "a beginning past any date": lambda: "#SBATCH --begin=9999-12-31T23:59:59",
        "a huge array": lambda: "#SBATCH -a 0-999999999999999999",
    },
    "srun": {
        "billions of tasks": lambda: "-n 9999999999 true",
        "more GPUs' tasks than GPUs": lambda: "--ntasks-per-gpu 999999999 --gres gpu:8 true",
    },
    "slurm.conf": {
        "many lines that each name many hosts": lambda: _NODES + _each("DownNodes=d{n}-[1-200000]\n", 9 * _K),
        "many partitions of all hosts": lambda: _NODES + _each("PartitionName=p{n} Nodes=ALL\n", 90 * _K),
        "many sets of all hosts": lambda: _NODES + _each("NodeSet=s{n} Feature=a\n", 90 * _K),
        "a set many times": lambda: _NODES + "NodeSet=s Nodes=ALL\nPartitionName=q Nodes=" + "s," * 200 * _K,
        "many features": lambda: f"NodeName=DEFAULT Features={_each('f{n}', 200 * _K, ',')}\n{_NODES}",
        "many defaults": lambda: f"NodeName=DEFAULT {_each('k{n}=1 ', 90 * _K)}\n" + _each("NodeName=n{n}\n", 90 * _K),
        "many defaults of partitions": lambda: (
            f"{_NODES}PartitionName=DEFAULT {_each('k{n}=1 ', 90 * _K)}\n" + _each("PartitionName=p{n}\n", 90 * _K)
        ),
        "many device files": lambda: _NODES + "\fNodeName=n[1-2000] Name=gpu File=/dev/nvidia[1-200000]",
        "many lines for every host": lambda: f"NodeName=DEFAULT Gres=gpu:1\n{_NODES}\f" + "Name=gpu\n" * 200 * _K,
        "a chain of switches": lambda: (
            f"{_NODES}\f\f" + _each("SwitchName=s{n} Switches=s{next}\n", 20 * _K) + "SwitchName=s20000 Nodes=n1"
        ),
        "a large file, included often": lambda: (
            "Include more.conf\n" * _K + "\f\f\f" + "Key=a-value-of-usual-length\n" * 30 * _K
        ),
        "a long name, included often": lambda: f"ClusterName={'c' * 900 * _K}\nInclude " + "%c" * 900 * _K,
        "many racks of one name": lambda: _each("NodeName=n{n} Features=f{n}\n", 12 * _K) + "PartitionName=p Nodes=ALL",
        "spaces": lambda: "include" + " " * 900 * _K + "=",
    },
    "sacctmgr": {
        "many accounts": lambda: _DUMP + _each("Account - a{n}\n", 5 * _K),
        "a chain of accounts": lambda: _DUMP + "Account - a0\n" + _each("Parent - a{n}\nAccount - a{next}\n", 20 * _K),
        "many users, each with limits": lambda: _DUMP + _each("User - u{n}:MaxJobs={n}:QOS+=q\n", 20 * _K),
        "many QOS": lambda: _each("QOS - q{n}\n", 50 * _K) + _DUMP,
        "many QOS for many users": lambda: (
            f"Cluster - c:QOS={_each('q{n}', 20 * _K, ',')}\n" + _each("User - u{n}:QOS+=x\n", 30 * _K)
        ),
        "a key many times": lambda: "Cluster - c" + ":QOS+=a" * 140 * _K,
        "many keys": lambda: "Cluster - c" + _each(":k{n}=1", 90 * _K),
        "open quotes": lambda: "Cluster - c:Description=" + "' " * 400 * _K + "x",
        "slashes": lambda: "Cluster - c:GrpTRES=" + "/a" * 400 * _K,
    },
    "sacct": {
        "open brackets": lambda: _SACCT + "[1" * 400 * _K,
        "an open range": lambda: _SACCT + "[" + "1" * 900 * _K,
        "bars": lambda: _BARRED + "1" + "|" * 900 * _K,
        "many columns of free text": lambda: _BARRED[:-1] + "|user|extra" * 300 + "\n" + ("|" * 608 + "\n") * 500,
    },
    "swf": {"nearly a row": lambda: "1" + " 1" * 2 * _K + "x", "huge numbers": lambda: "1e308 0 0 1 1e300" + " 1" * 13},
}
