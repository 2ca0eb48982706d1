"""A third party's plugin, installed for one test."""


def install_plugin(folder, source, name="extra"):
    """Returns the variables with which the command finds it."""
    (folder / f"{name}-1.dist-info").mkdir(parents=True)
    (folder / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (folder / f"{name}-1.dist-info/entry_points.txt").write_text(f"[soma_bench]\n{name} = {name}\n")
    (folder / f"{name}.py").write_text(source)
    return {"PYTHONPATH": folder}
