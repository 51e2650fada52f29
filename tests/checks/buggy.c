/* A small image classifier, as ported by hand. `./port N` has the bug of that number, and 0 has none. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "weights.h" /* The bugs' names, ROWS, and inputs, conv_w, conv_b, hidden_w, hidden_b, last_w, last_b. */

enum { C = 3, H = 8, W = 8, F = 4, OH = 4, OW = 4, FLAT = F * 2 * 2, UNITS = 12, CLASSES = 5 };
static int bug;

static void dump(const char *name, const float *values, int count) {
    printf("%s:", name);
    for (int i = 0; i < count; i++) printf(" %.6f", values[i]);
    printf("\n");
}

static float pixel(const float *x, int c, int y, int z) {
    if (bug == CLAMPED_BORDER) y = y < 0 ? 0 : y, z = z < 0 ? 0 : z;
    if (bug == BGR) c = C - 1 - c;
    if (bug == FLAT_BOUNDS && y * W + z >= 0) return x[c * H * W + y * W + z];
    if (bug == STRICT_BOUNDS && (y == 0 || z == 0)) return 0;
    if (y < 0 || z < 0 || y >= H || z >= W) return 0;
    return bug == INTERLEAVED ? x[(y * W + z) * C + c] : x[(c * H + y) * W + z];
}

static void conv(const float *x, float *out) {
    int stride = bug == STRIDE_ONE ? 1 : 2, pad = bug == NO_PADDING ? 0 : 1;
    for (int f = 0; f < F; f++)
        for (int i = 0; i < OH * OW; i++) {
            float sum = conv_b[bug == FIRST_BIAS ? 0 : f];
            for (int c = 0; c < C; c++) {
                if (bug == ONLY_LAST_CHANNEL) sum = conv_b[f];
                if (bug == BIAS_PER_CHANNEL && c) sum += conv_b[f];
                for (int k = 0; k < 9; k++)
                    if (bug != SHORT_KERNEL || k % 3 < 2)
                        sum += conv_w[(f * C + c) * 9 + k] *
                               pixel(x, c, i / OW * stride + k / 3 - pad, i % OW * stride + k % 3 - pad);
            }
            out[f * OH * OW + i] = bug == CAPPED_RELU ? fminf(fmaxf(sum, 0), 2) : fmaxf(sum, 0);
        }
}

static void pool(const float *x, float *out) {
    int stride = bug == POOL_STRIDE ? 1 : 2;
    for (int i = 0; i < FLAT; i++) {
        const float *at = x + i / 4 * OH * OW + i / 2 % 2 * stride * OW + i % 2 * stride;
        float sum = at[0] + at[1] + at[OW] + at[OW + 1];
        out[i] = bug == POOL_SUM ? sum : bug == POOL_HALF ? sum / 2 : sum / 4;
        if (bug == POOL_MAX) out[i] = fmaxf(fmaxf(at[0], at[1]), fmaxf(at[OW], at[OW + 1]));
    }
}

static void hidden(const float *x, float *out) {
    static float kept[UNITS];
    float sum = 0;
    for (int n = 0; n < UNITS - (bug == LAST_NEURON); n++) {
        if (bug != STALE_NEURON) sum = bug == STALE_ROW ? kept[n] : 0;
        for (int i = bug == FROM_ONE; i < FLAT; i++) {
            float w = hidden_w[n * (bug == ROW_LENGTH ? UNITS : FLAT) + i];
            if (bug == TYPO && n == 7 && i == 3) w = -w;
            sum += (bug == Q7_WEIGHTS ? roundf(w * 128) / 128 : w) * x[i];
        }
        kept[n] = sum;
        float z = sum + hidden_b[n] * (bug == BIAS_TWICE ? 2 : bug == BIAS_SUBTRACTED ? -1 : 1);
        out[n] = tanhf(bug == INT_SUM ? (int)z : z);
        if (bug == LATE_BIAS) out[n] = tanhf(sum) + hidden_b[n];
        if (bug == FAST_TANH) out[n] = z * (27 + z * z) / (27 + 9 * z * z);
    }
}

static void last(const float *x, float *out) {
    float total = 0;
    for (int n = 0; n < CLASSES; n++) {
        float sum = last_b[n];
        for (int i = 0; i < UNITS; i++) sum += last_w[n * UNITS + i] * x[i];
        total += out[n] = bug == EXP2 ? exp2f(sum) : expf(sum);
    }
    for (int n = 0; n < CLASSES; n++) out[n] /= bug == UNNORMALIZED ? 1 : total;
}

int main(int count, char **arguments) {
    bug = count > 1 ? atoi(arguments[1]) : 0;
    for (int row = 0; row < ROWS; row++) {
        float a[F * OH * OW], b[FLAT], c[UNITS] = {0}, d[CLASSES];
        const float *x = inputs + row * C * H * W;
        conv(x, a), pool(a, b), hidden(b, c), last(bug == WRONG_BUFFER ? b : c, d);
        dump("input", x, C * H * W), dump("conv.out", a, F * OH * OW), dump("pool.out", b, FLAT);
        dump("flat.out", b, FLAT), dump("hidden.out", c, UNITS), dump("output", d, CLASSES);
    }
}
