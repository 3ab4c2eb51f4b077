"""How this fixture was made: python3 make.py TOPICFS, in its folder. Never run it again."""
import fcntl, glob, os, shutil, subprocess, sys, tempfile

box = tempfile.mkdtemp(prefix="topicfs-")
mnt = box + "/mnt"
subprocess.run([sys.argv[1], "mount", "--daemon", "-X", "retention.ms=-1", box + "/data", mnt], check=True)
subprocess.run("""mkdir -p t/0 t/1 kv w/0 w/1 w/2 w/3; echo cleanup.policy=compact > kv/config; echo old > kv/keys/k
    echo one >> t/0/append; sleep 0.1; echo two >> t/1/append""", shell=True, check=True, cwd=mnt)


def opened(path, flags=os.O_RDONLY):
    return os.open(f"{mnt}/{path}", flags)


os.read(opened("t/log.follow"), 2)
os.read(opened("t/log"), 2)
os.read(opened("t/1/offset/0-0.kv"), 2)
os.listdir(opened("w"))
os.write(opened("w/0/append", os.O_WRONLY), b"whole\nhalf")
os.write(opened("w/1/append.raw", os.O_WRONLY), b"raw\n")
os.write(opened("w/2/append.receipts", os.O_RDWR), b"a\nb\n")
os.write(opened("w/3/append.at-0", os.O_WRONLY), b"first\n")
key = opened("kv/keys/k", os.O_RDWR)
fcntl.flock(key, fcntl.LOCK_EX)
os.write(key, b"new")

server = open(mnt + "/.topicfs/server.pid").read().strip()
state = next(fd for fd in glob.glob(f"/proc/{server}/fd/*") if "topicfs-state" in os.readlink(fd))
shutil.copyfile(state, "state")
shutil.copytree(box + "/data", "data")
subprocess.run([sys.argv[1], "umount", mnt], check=True)
