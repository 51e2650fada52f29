/* Ports of five small networks. `ports NETWORK BUG` prints a dump; an unknown BUG gives a sound port. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <weights.h>

static const char *chosen;
#define BUG(name) (!strcmp(chosen, #name))
#define SHOW(name, format, v, n) \
    do { printf("%s:", name); for (int s = 0; s < (n); s++) printf(" " format, (v)[s]); puts(""); } while (0)
#define REALS(name, v, n) SHOW(name, "%f", v, n)
#define INTS(name, v, n) SHOW(name, "%d", v, n)

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

static void dense(const float *x, int in, const float *w, const float *b, float *y, int out) {
    for (int o = 0; o < out; o++) {
        float sum = b[o];
        for (int i = 0; i < in; i++) sum += w[o * in + i] * x[i];
        y[o] = sum;
    }
}

static void mlp(const float *x) {
    float a[6], b[6], y[3], sum = 0;
    REALS("input", x, 8);
    for (int o = 0; o < 6; o++) {
        if (!BUG(sum_not_reset)) sum = 0;
        for (int i = 0; i < 8; i++) sum += mlp_fc1_weights[o * (BUG(row_stride) ? 6 : 8) + i] * x[i];
        a[o] = sum + mlp_fc1_bias[o];
    }
    REALS("fc1.pre", a, 6);
    for (int o = 0; o < 6; o++) a[o] = fmaxf(a[o], 0);
    REALS("fc1.out", a, 6);
    float *h = BUG(one_buffer) ? a : b;
    dense(a, 6, mlp_fc2_weights, mlp_fc2_bias, h, 6);
    REALS("fc2.pre", h, 6);
    for (int o = 0; o < 6; o++) h[o] = tanhf(h[o]);
    REALS("fc2.out", h, 6);
    dense(h, 6, mlp_fc3_weights, mlp_fc3_bias, y, 3);
    REALS("fc3.out", y, 3);
}

static void cnn(const float *x) {
    float a[108], p[27], y[3];
    REALS("input", x, 72);
    for (int f = 0; f < 3; f++) for (int r = 0; r < 6; r++) for (int q = 0; q < 6; q++) {
        float sum = 0;
        for (int c = 0; c < 2; c++) {
            for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) {
                int u = r + i - 1, v = q + j - 1, at = u * 6 + v;
                if (BUG(border_wraps) ? at < 0 || at >= 36 : u < 0 || u >= 6 || v < 0 || v >= 6) continue;
                sum += cnn_conv_weights[((f * 2 + c) * 3 + i) * 3 + j] * x[c * 36 + at];
            }
            if (c == 0 || BUG(bias_per_channel)) sum += cnn_conv_bias[f];
        }
        a[f * 36 + r * 6 + q] = sum;
    }
    REALS("conv.out", a, 108);
    for (int i = 0; i < 108; i++) {
        int f = i / 36;
        float v = cnn_norm_variance[f] + 1e-5f;
        a[i] = (a[i] - cnn_norm_mean[f]) / (BUG(no_sqrt) ? v : sqrtf(v)) * cnn_norm_gamma[f] + cnn_norm_beta[f];
    }
    REALS("norm.out", a, 108);
    int stride = BUG(pool_stride) ? 1 : 2;
    for (int f = 0; f < 3; f++) for (int r = 0; r < 3; r++) for (int q = 0; q < 3; q++) {
        float best = BUG(flt_min) ? FLT_MIN : -FLT_MAX;
        for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++)
            best = fmaxf(best, a[f * 36 + (r * stride + i) * 6 + q * stride + j]);
        p[f * 9 + r * 3 + q] = best;
    }
    REALS("pool.out", p, 27);
    dense(p, 27, cnn_head_weights, cnn_head_bias, y, 3);
    REALS("head.out", y, 3);
}

static void recurrent(const float *x) {
    static float h[4], c[4];
    float e[4] = {0}, z[16], es[20], hs[20], y[10];
    if (!BUG(state_kept)) memset(h, 0, sizeof h), memset(c, 0, sizeof c);
    for (int t = 0; t < 5; t++) {
        dense(x + t * 3, 3, recurrent_elman_weights, recurrent_elman_bias, z, 4);
        for (int o = 0; o < 4; o++) {
            for (int i = 0; i < 4; i++) z[o] += recurrent_elman_recurrent_weights[o * 4 + i] * e[i];
            es[t * 4 + o] = tanhf(z[o]);
            if (BUG(state_in_place)) e[o] = tanhf(z[o]);
        }
        memcpy(e, es + t * 4, sizeof e);
        dense(e, 4, recurrent_memory_weights, recurrent_memory_bias, z, 16);
        dense(h, 4, recurrent_memory_recurrent_weights, z, z, 16);
        for (int o = 0; o < 4; o++) {
            c[o] = sigmoid(z[4 + o]) * c[o] + sigmoid(z[o]) * tanhf(z[8 + o]);
            hs[t * 4 + o] = h[o] = sigmoid(z[12 + o]) * tanhf(c[o]);
        }
        dense(h, 4, recurrent_head_weights, recurrent_head_bias, y + t * 2, 2);
    }
    REALS("input", x, 15); REALS("elman.out", es, 20); REALS("memory.out", hs, 20); REALS("head.out", y, 10);
}

static int8_t requantize(int32_t sum, double factor, int zero, int wraps) {
    int shift;
    int64_t m = llround(frexp(factor, &shift) * 2147483648.0);
    int32_t high = (int32_t)((sum * m + (1 << 30)) >> 31);
    long q = lround(ldexp(high, shift)) + zero;
    return (int8_t)(wraps ? q : q < -128 ? -128 : q > 127 ? 127 : q);
}

static void int8(const int *x) {
    int a[48], y[4];
    INTS("input", x, 32);
    for (int f = 0; f < 3; f++) for (int r = 0; r < 4; r++) for (int q = 0; q < 4; q++) {
        int32_t sum = int8_conv_bias[f];
        for (int c = 0; c < 2; c++) for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++) {
            int u = r + i - 1, v = q + j - 1, outside = u < 0 || u >= 4 || v < 0 || v >= 4;
            int cell = !outside ? x[c * 16 + u * 4 + v] : BUG(pads_with_0) ? 0 : -20;
            sum += int8_conv_weights[((f * 2 + c) * 3 + i) * 3 + j] * (cell + 20);
        }
        double factor = (double)0.02f * int8_conv_weight_scale[BUG(one_multiplier) ? 0 : f] / 0.05f;
        a[f * 16 + r * 4 + q] = requantize(sum, factor, 5, BUG(no_saturation));
    }
    INTS("conv.out", a, 48);
    for (int o = 0; o < 4; o++) {
        int32_t sum = int8_head_bias[o];
        for (int i = 0; i < 48; i++) sum += int8_head_weights[o * 48 + i] * (a[i] - 5);
        y[o] = requantize(sum, (double)0.05f * 0.004f / 0.2f, -3, 0);
    }
    INTS("head.out", y, 4);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    chosen = argv[2];
    for (int row = 0; row < 4; row++) {
        if (!strcmp(argv[1], "mlp")) mlp(mlp_input + row * 8);
        if (!strcmp(argv[1], "cnn")) cnn(cnn_input + row * 72);
        if (!strcmp(argv[1], "recurrent")) recurrent(recurrent_input + row * 15);
        if (!strcmp(argv[1], "int8")) int8(int8_input + row * 32);
    }
}
