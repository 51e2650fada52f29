"""The C that holds compilers and processors to the same bits, or else refuses to build or run."""

OPENING = """
/* ---- Instructions to the compiler and the processor ---- */

/* The same bits need every operation rounded on its own, in the order written. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) \\
    || defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) \\
    || defined(_M_FP_FAST)
#error "-ffast-math and its parts would change the results; compile this file without them"
#endif
#if defined(FLT_EVAL_METHOD) && FLT_EVAL_METHOD != 0 && FLT_EVAL_METHOD != 16 && FLT_EVAL_METHOD != 32
#error "excess precision would change the results; on 32-bit x86, add -msse2 -mfpmath=sse"
#endif

#if defined(__clang__)
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wunknown-attributes"
#pragma clang diagnostic ignored "-Wunknown-pragmas"
#pragma clang diagnostic ignored "-Wignored-pragmas"
/* No macro shows that Clang may reorder sums, so see whether it does. */
__attribute__((error("-funsafe-math-optimizations would change the results"))) void nn_unsafe_math(void);
__attribute__((used)) static void nn_refuse_reordering(nn_real x) {
    if (__builtin_constant_p(x + 1 - x)) nn_unsafe_math();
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
#elif defined(_MSC_VER)
#pragma fp_contract(off)
#else
#pragma STDC FP_CONTRACT OFF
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
#ifdef __clang__ /* Some versions heed no pragma against -ffp-contract=fast on ARM. Stop, if this one fuses. */
    volatile nn_real third = (nn_real)1 / 3, rest = third * 3 - 1;
    if (rest != 0) __builtin_trap();
#endif
    return mode;
}

static void nn_leave(nn_mode mode) {
    if (mode & NN_ODD_MODES) nn_set_mode(mode);
}

#ifdef __GNUC__ /* Keeps layers out of line: thousands in one function would take minutes to compile. */
#define NN_APART __attribute__((noinline))
#else
#define NN_APART
#endif
"""
CLOSING = """
#if defined(__clang__) && (defined(__x86_64__) || defined(__i386__))
#pragma clang attribute pop
#elif defined(__GNUC__) && !defined(__clang__)
#pragma GCC pop_options
#endif
"""
