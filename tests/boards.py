"""Running C on emulated microcontrollers."""

import re
import subprocess

from c_exports import build, require

_CORTEX_M = {
    "cortex-m0": "microbit -global nrf51-soc.flash-size=1048576 -global nrf51-soc.sram-size=262144",
    "cortex-m4": "mps2-an386",
}
_MEMORY = """
MEMORY { flash : ORIGIN = 0, LENGTH = 1M  ram : ORIGIN = 0x20000000, LENGTH = 256K }
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > flash
    .ARM.exidx : { *(.ARM.exidx*) } > flash
    .data : ALIGN(4) { data_start = .; *(.data*) data_end = .; } > ram AT > flash
    .bss (NOLOAD) : { *(.bss*) *(COMMON) . = ALIGN(8); end = .; } > ram
    data_source = LOADADDR(.data);
}
"""
_RESET = """#include <stdio.h>
#include <string.h>
#include <unistd.h>
extern char data_start[], data_end[], data_source[];
int main(void);
void initialise_monitor_handles(void);
static void reset(void) { /* The emulator's RAM starts as zeros. */
#ifdef __ARM_FP
    *(volatile unsigned *)0xe000ed88 |= 0xfu << 20;
#endif
    memcpy(data_start, data_source, data_end - data_start);
    initialise_monitor_handles();
    const int status = main();
    fflush(stdout);
    _exit(status);
}
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {(void (*)(void))0x20040000, reset};
"""
_SERIAL = """#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <stdio.h>
static int put(char c, FILE *file) { while (!(UCSR0A & 1 << UDRE0)); UDR0 = c; return !file; }
__attribute__((constructor)) static void begin(void) { UCSR0B = 1 << TXEN0; fdevopen(put, NULL); }
__attribute__((destructor)) static void end(void) { cli(); sleep_mode(); }
"""


def on_cortex_m(core, path, *flags, emulating=()):
    """What the program prints."""
    require("arm-none-eabi-gcc")
    require("qemu-system-arm")
    program, memory, reset = (path.with_name(name) for name in ("net.elf", "memory.ld", "reset.c"))
    memory.write_text(_MEMORY, "utf-8")
    reset.write_text(_RESET, "utf-8")
    linking = ["-nostartfiles", "--specs=rdimon.specs", "-Wl,--gc-sections", "-T", memory, "-o", program]
    built = build("arm-none-eabi-gcc", f"-mcpu={core}", "-mthumb", *flags, path, reset, *linking)
    assert built.returncode == 0, built.stderr
    board = ["-M", *_CORTEX_M[core].split(), "-display", "none", "-semihosting", *emulating]
    done = subprocess.run(["qemu-system-arm", *board, "-kernel", program], capture_output=True, timeout=60)
    return (done.stdout + done.stderr).decode()


def on_avr(chip, path, *flags):
    """What the program prints."""
    require("simavr")
    program, serial = path.with_name("net.elf"), path.with_name("serial.c")
    serial.write_text(_SERIAL, "utf-8")
    for arguments in (["-c", *flags, path, "-o", f"{path}.o"], [f"{path}.o", serial, "-o", program]):
        built = build("avr-gcc", f"-mmcu={chip}", "-Os", *arguments)
        assert built.returncode == 0, built.stderr
    return simulated(chip, program)


def simulated(chip, program):
    done = subprocess.run(["simavr", "-m", chip, program], capture_output=True, timeout=60)
    return re.sub(r"\x1b\[\d+m", "", done.stderr.decode())
