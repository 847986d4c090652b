"""What must be the same after a run: every name, byte, mode and date below a folder."""


def snapshot(folder, without=()):
    found = {}
    for path in folder.rglob("*"):
        name, status = path.relative_to(folder), path.lstat()
        if name.parts[0] in without:
            continue
        content = (
            str(path.readlink()) if path.is_symlink() else path.is_file() and path.read_bytes()
        )
        found[str(name)] = (content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)
    return found
