"""The C that holds compilers and processors to the same bits, or else refuses to build or run."""

from nnspec.backends.source.c.printer import type_name
from nnspec.typing import DType

NAMES = [
    f"nn_{name}"
    for name in (
        "real",
        "bits",
        "rounded",
        "mode",
        "get_mode",
        "set_mode",
        "enter",
        "leave",
        "unsafe_math",
        "cell",
    )
]
"""Those that the text below defines, and that a layer or a formula might come to have."""


def opening(real: DType | None) -> str:
    """A file without a real dtype has no floating point, and so needs few guards."""
    if real is None:
        return _PORTABLE
    name, one = type_name(real), "1.0f" if real.itemsize == 4 else "1.0"
    return (
        _PORTABLE + _TYPES.format(real=name, width=8 * real.itemsize, bytes=real.itemsize, one=one) + _GUARDS
    )


def closing(real: DType | None) -> str:
    return "" if real is None else _CLOSING


_PORTABLE = """\
#include <stdint.h>

typedef char nn_needs_signed_shifts[((int32_t)-5 >> 1) + ((int64_t)-5 >> 1) == -6 ? 1 : -1];

/* NN_APART keeps a function out of line, so that it is compiled as this file asks. */
#if defined(__GNUC__) || defined(__clang__)
#define NN_APART __attribute__((noinline))
#define NN_RESTRICT __restrict
#elif defined(_MSC_VER)
#define NN_APART __declspec(noinline)
#define NN_RESTRICT __restrict
#else
#define NN_APART
#define NN_RESTRICT
#endif

/* AVR would copy constants to its RAM. They stay in flash, which takes instructions of its own to read. */
#if defined(__AVR__) && !defined(__AVR_PM_BASE_ADDRESS__)
#include <avr/pgmspace.h>
#ifdef __AVR_HAVE_ELPM__ /* It has more flash than a pointer reaches. */
#define NN_LOAD(unit, array, i) pgm_read_##unit##_far(pgm_get_far_address(array) + sizeof *array * (uint32_t)(i))
#else
#define NN_LOAD(unit, array, i) pgm_read_##unit(array + (i))
#endif
#define NN_FLASH PROGMEM
#define NN_READ(array, i) __extension__({ \\
    union { uint32_t bits; __typeof__(*array) value; } nn_cell = {sizeof *array == 1 ? NN_LOAD(byte, array, i) \\
        : sizeof *array == 2 ? NN_LOAD(word, array, i) : NN_LOAD(dword, array, i)}; \\
    nn_cell.value; })
#else
#define NN_FLASH
#define NN_READ(array, i) array[i]
#endif
"""
_TYPES = """\

#include <float.h>

typedef {real} nn_real;
typedef uint{width}_t nn_bits;
typedef char nn_needs_ieee_754[sizeof(nn_real) == {bytes} && sizeof {one} == {bytes} ? 1 : -1];
"""
_GUARDS = """
/* ---- Instructions to the compiler and the processor ---- */

/* The same bits need every operation rounded on its own, in the order written. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \\
    || defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) \\
    || defined(_M_FP_FAST)
#error "-ffast-math and its parts would change the results; compile this file without them"
#endif
#if (defined(FLT_EVAL_METHOD) && FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32) \\
    || (defined(__i386__) && !defined(__SSE2_MATH__))
#error "excess precision would change the results; on 32-bit x86, add -msse2 -mfpmath=sse"
#endif

#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-attributes"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
/* No macro shows which liberties Clang may take, and no pragma withdraws them all. So see what it does. */
__attribute__((error("this part of -ffast-math would change the results"))) void nn_unsafe_math(void);
__attribute__((used)) static void nn_refuse_liberties(nn_real x, nn_real y, nn_real z) {
    union { nn_real real; nn_bits bits; } a = {x / 3}, b = {x * ((nn_real)1 / 3)}, c = {y + 0}, d = {y}, tiny;
    tiny.bits = 2;
    tiny.real /= 2;
    if (__builtin_constant_p(x + 1 - x)) nn_unsafe_math(); /* -funsafe-math-optimizations */
    if (__builtin_constant_p(a.bits - b.bits)) nn_unsafe_math(); /* -freciprocal-math */
    if (__builtin_constant_p(c.bits - d.bits)) nn_unsafe_math(); /* -fno-signed-zeros */
    if (__builtin_constant_p(z != z)) nn_unsafe_math(); /* -fno-honor-nans */
    if (__builtin_constant_p(z + __builtin_inff())) nn_unsafe_math(); /* -fno-honor-infinities */
    if (__builtin_constant_p(tiny.bits) && !tiny.bits) nn_unsafe_math(); /* -fdenormal-fp-math */
}
#pragma float_control(precise, on)
#pragma STDC FP_CONTRACT OFF
#if defined(__x86_64__) || defined(__i386__) /* Neither pragma holds against -ffp-contract=fast. */
#pragma clang attribute push(__attribute__((target("no-fma,no-fma4"))), apply_to = function)
#else
#pragma clang fp exceptions(maytrap)
#endif
#pragma clang diagnostic pop
#elif defined(__GNUC__) /* Its vectorizer of straight-line code has fused in spite of fp-contract. */
#pragma GCC push_options
#pragma GCC optimize("fp-contract=off", "no-tree-slp-vectorize")
/* GCC 12 can write a loop's addresses as offsets from null, and then drops the whole call as unreachable. */
#pragma GCC optimize("no-delete-null-pointer-checks")
#if __GNUC__ < 12 /* These define no macro for the parts of -ffast-math. */
#pragma GCC optimize("no-unsafe-math-optimizations", "no-associative-math", "no-reciprocal-math", "signed-zeros")
#endif
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
#endif

/* A product or a quotient, rounded before anything is added to it. On AArch64 no pragma stops Clang from
 * fusing the two under -ffp-contract=fast, but it cannot see through an empty instruction. */
#if defined(__clang__) && defined(__aarch64__)
static inline nn_real nn_rounded(nn_real x) { __asm__("" : "+w"(x)); return x; }
#define NN_ROUNDED(x) nn_rounded(x)
#else
#define NN_ROUNDED(x) (x)
#endif

/* In a program that is linked with -ffast-math, the processor flushes tiny numbers to zero.
 * That, and any change to how it rounds, is undone for the length of a call. */
#if defined(__GNUC__) && defined(__SSE2__)
#define NN_ODD_MODES 0xe040u
typedef uint32_t nn_mode;
static nn_mode nn_get_mode(void) { nn_mode m; __asm__ volatile("stmxcsr %0" : "=m"(m)); return m; }
static void nn_set_mode(nn_mode m) { __asm__ volatile("ldmxcsr %0" : : "m"(m) : "memory"); }
#elif defined(__GNUC__) && defined(__aarch64__)
#define NN_ODD_MODES 0x1c00000ull
typedef uint64_t nn_mode;
static nn_mode nn_get_mode(void) { nn_mode m; __asm__ volatile("mrs %0, fpcr" : "=r"(m)); return m; }
static void nn_set_mode(nn_mode m) { __asm__ volatile("msr fpcr, %0" : : "r"(m) : "memory"); }
#else /* Here the caller must leave the processor as C starts it. */
#define NN_ODD_MODES 0u
typedef unsigned nn_mode;
static nn_mode nn_get_mode(void) { return 0; }
static void nn_set_mode(nn_mode m) { (void)m; }
#endif

static nn_mode nn_enter(void) {
    const nn_mode mode = nn_get_mode();
    if (mode & NN_ODD_MODES) nn_set_mode(mode & ~NN_ODD_MODES);
#ifdef __clang__ /* Stop, if on some other processor it fuses in spite of all this. */
    volatile nn_real third = (nn_real)1 / 3, rest = NN_ROUNDED(third * 3) - 1;
    if (rest != 0) __builtin_trap();
#endif
    return mode;
}

static void nn_leave(nn_mode mode) {
    if (mode & NN_ODD_MODES) nn_set_mode(mode);
}
"""
_CLOSING = """
#if defined(__clang__) && (defined(__x86_64__) || defined(__i386__))
#pragma clang attribute pop
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif
"""
