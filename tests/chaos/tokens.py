"""The site's tokens and job key, made by the commands of the sliceq that it begins on."""

import getpass
import subprocess


class Tokens:
    def __init__(self, folder, python, location, hosts):
        self.file, self.job_key = folder / "tokens.yaml", folder / "job.key"
        self._folder, self._python = folder, python
        self._token("key", self.job_key)
        self.operator = self._create("ops", "--operator")
        self.user = self._create("ada", "--project=vision", "--project=speech", f"--account={getpass.getuser()}")
        for host in hosts:
            self.file_of(host).touch(0o600)
            self.file_of(host).write_text(self._create(host, f"--hosts={host}", f"--location={location}"))

    def file_of(self, host):
        return self._folder / f"{host}.token"

    def _create(self, *arguments):
        return self._token("create", *arguments, "--tokens", self.file)

    def _token(self, *arguments):
        command = [self._python, "-P", "-m", "sliceq", "token", *arguments]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()


def bearer(token):
    return {"authorization": f"Bearer {token}"}
