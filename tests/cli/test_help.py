import subprocess
import sys


def test_help_imports_no_library_but_click():
    script = (
        "import sys; before = set(sys.modules); from reconciler.cli import main\n"
        "for name in ['', *main.commands]: main([*name.split(), '--help'], standalone_mode=False)\n"
        "print(*{it.partition('.')[0] for it in sys.modules.keys() - before})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert set(output.splitlines()[-1].split()) - sys.stdlib_module_names == {"click", "reconciler"}
