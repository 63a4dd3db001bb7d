#!/usr/bin/env bash
# Runs the builds of the fused kernel that this CPU cannot, and looks for memory faults.
#
#   check_kernel.sh arm      sdot under QEMU, and the choice of build on older Arm and x86 CPUs
#   check_kernel.sh vnni     vnni512 and vnni256 under Bochs, which boots Linux on Sapphire Rapids
#   check_kernel.sh memory   avx2 under AddressSanitizer, with fresh memory full of rubbish
#
# Each runs test_fused_pieces.py, then whole networks, which must give the bits that the installed
# kernel gives here. Further arguments go to pytest. It needs x86-64 Debian 12, a development
# install as `python`, and for `arm`: apt install gcc-aarch64-linux-gnu qemu-user
# Other packages are only unpacked, under build/check_kernel. CC and ARM_CC choose the compilers.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$PWD/build/check_kernel
helper=tests/ext/check_kernel.py
export OPENBLAS_NUM_THREADS=1

# unpack FOLDER ARCHITECTURE RELEASE PACKAGE...: with all that they depend on.
unpack() {
    [ ! -e "$1/unpacked" ] || return 0
    local state=$1.apt
    mkdir -p "$1"/usr/{bin,lib,lib64,sbin} "$state"/{lists,archives}/partial
    ln -sf usr/{bin,lib,lib64,sbin} "$1"
    touch "$state/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "http://deb.debian.org/debian $3 main" > "$state/sources.list"
    local apt=(apt-get -qq -o Dir::State="$state" -o Dir::State::status="$state/status"
        -o Dir::Cache="$state"
        -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o APT::Architecture="$2" -o APT::Architectures="$2" -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends "${@:4}"
    for package in "$state"/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar -xC "$1" --keep-directory-symlink
    done
    rm -r "$state"
    touch "$1/unpacked"
}

# python_for MACHINE ARCHITECTURE: Debian's Python, with this install's NumPy and pytest.
python_for() {
    unpack "$work/$1" "$2" bookworm python3-minimal libpython3-dev libstdc++6
    [ -d "$work/$1/packages" ] || python -m pip install -q --target "$work/$1/packages" \
        --platform "manylinux_2_28_$1" --python-version 3.11 --only-binary :all: \
        $(python -m pip list --format freeze | grep -E '^(numpy|pytest)==')
    headers=(-I "$work/$1/usr/include/python3.11" -idirafter "$work/$1/usr/include")
}

# emulate MACHINE CPU FOLDER SETS [OPTION...]
emulate() {
    echo "$1 $2"
    PYTHONPATH=$work/$1/packages "qemu-$1" -cpu "$2" -L "$work/$1" "$work/$1/usr/bin/python3" \
        $helper run "$work/$3" "${@:4}"
}

arm() {
    python_for aarch64 arm64
    python $helper build "$work/arm" sdot ${ARM_CC:-aarch64-linux-gnu-gcc} "${headers[@]}"
    emulate aarch64 neoverse-n1 arm sdot "$@"
    emulate aarch64 cortex-a72 arm none
    for cpu in Nehalem IvyBridge Haswell,-fma Haswell,-xsave Haswell; do
        echo -n "x86_64 $cpu: "
        qemu-x86_64 -cpu $cpu,check=off "$(command -v python)" -c 'import sys
from catcaller.ext.cpu import instruction_sets
print(found := instruction_sets())
assert found == ["avx2"] * (sys.argv[1] == "Haswell")' $cpu
    done
}

vnni() {
    local tools=$work/bochs guest=$work/x86_64 disc=$work/disc sets=vnni512,vnni256
    local libraries=$tools/usr/lib/x86_64-linux-gnu
    local tool="$libraries/ld-linux-x86-64.so.2 --library-path $libraries:$libraries/pulseaudio $tools/usr/bin"
    # Debian 12's Bochs has no CPU with AVX-VNNI.
    unpack "$tools" amd64 trixie bochs-term bochs bochsbios vgabios isolinux syslinux-common \
        genisoimage linux-image-cloud-amd64 busybox-static
    python_for x86_64 amd64
    python $helper build "$guest/vnni" $sets ${CC:-gcc} "${headers[@]}"
    cp -r "$work/networks" "$tools/usr/bin/busybox" "$guest"
    cat > "$guest/init" <<END
#!/busybox sh
export PYTHONPATH=/packages OPENBLAS_NUM_THREADS=1
/busybox mount -t devtmpfs dev /dev
/usr/bin/python3 /vnni/check_kernel.py run /vnni $sets --color=no ${@@Q}
echo "Exit status \$?"
/busybox sleep 1
/busybox reboot -f
END
    chmod +x "$guest/init"
    # Compiling the standard library takes seconds here, and minutes there.
    "$guest/usr/bin/python3" -m compileall -qx '/(test|lib2to3|config.*)/' "$guest/usr/lib/python3.11"
    mkdir -p "$disc"
    (cd "$guest" && find . \( -name include -o -name share -o -name tests -o -name '*.a' \
        -o -name 'libpython*' -o -name gconv \) -prune -o -print | ./busybox cpio -oH newc > "$disc/initrd")
    cp "$tools"/boot/vmlinuz-* "$disc/linux"
    cp "$tools"/usr/lib/{ISOLINUX/isolinux.bin,syslinux/modules/bios/ldlinux.c32} "$disc"
    # Linux does not boot with the AMX or the ACPI of this Bochs. A triple fault ends the run.
    echo "default linux initrd=initrd console=ttyS0,115200" \
        "quiet panic=-1 reboot=triple mitigations=off cryptomgr.notests clearcpuid=amx_tile acpi=off" \
        > "$disc/isolinux.cfg"
    $tool/genisoimage -quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table \
        -o "$disc.iso" "$disc"
    cat > "$work/bochsrc" <<END
cpu: model=sapphire_rapids, ips=50000000, reset_on_triple_fault=0
memory: guest=1024, host=1024
romimage: file=$tools/usr/share/bochs/BIOS-bochs-latest, options=fastboot
vgaromimage: file=$tools/usr/share/vgabios/vgabios.bin
ata0-master: type=cdrom, path=$disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=$work/console.log
display_library: term
sound: driver=dummy
log: $work/bochs.log
panic: action=fatal
error: action=ignore
END
    echo "Bochs takes several minutes. Its console is $work/console.log"
    : > "$work/console.log"
    # Its display needs a terminal, and its own status says nothing.
    TERM=vt100 LTDL_LIBRARY_PATH=$libraries/bochs/plugins script -qc \
        "$tool/bochs-bin -q -f $work/bochsrc" "$work/screen.log" < /dev/null > /dev/null || true
    cat "$work/console.log"
    grep -q '^Exit status 0' "$work/console.log"
}

memory() {
    python $helper build "$work/memory" avx2 gcc -fsanitize=address,undefined \
        -fno-sanitize-recover=all -ftrivial-auto-var-init=pattern \
        -I "$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
    # Fresh memory holds NaN, then 3e38, as `min` and `max` can drop a NaN. A result that
    # depends on either is not the saved one.
    for byte in 255 127; do
        ASAN_OPTIONS=detect_leaks=0:redzone=256:max_malloc_fill_size=1000000000:malloc_fill_byte=$byte \
            LD_PRELOAD=$(gcc -print-file-name=libasan.so) python $helper run "$work/memory" avx2 "$@"
    done
}

case ${1:-} in
    arm | vnni | memory) python $helper dump "$work/networks"; "$@" ;;
    *) sed -n '2,/^set /s/^# \?//p' "tests/ext/check_kernel.sh"; exit 2 ;;
esac
