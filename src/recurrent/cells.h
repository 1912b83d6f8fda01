// One step of one unit. Each gate has an input x, and a recurrent product p = h W.
//
//   LSTM   i, f, o = sigmoid(x + p + bias)        GRU   r, z = sigmoid(x + p + bias)
//          g = tanh(x + p + bias)                       n = tanh(x + bias + r (p + recurrent bias))
//          c' = f c + i g                               h' = (1 - z) n + z h
//          h' = o tanh(c')
//
// The forward step saves its partial derivatives, the `factors`, so the backward step is only a
// few products. In 16 bits they also keep their precision where a gate is close to 1.
#pragma once

#include "platform/math.h"

namespace miops::recurrent {

enum class Cell { kLstm, kGru };

constexpr int kMostGates = 4;
constexpr int kMostFactors = 6;

MIOPS_INLINE constexpr int GateCount(Cell cell) { return cell == Cell::kLstm ? 4 : 3; }
MIOPS_INLINE constexpr int FactorCount(Cell cell) { return cell == Cell::kLstm ? 6 : 5; }
MIOPS_INLINE constexpr int CarryParts(Cell cell) { return cell == Cell::kLstm ? 2 : 1; }

// A GRU has no c.
struct Carry {
  float c, h;
};

// A value for each gate.
struct alignas(16) Gates {
  float at[kMostGates];
};

//   LSTM   dc'/dx_i   dc'/dx_f   dc'/dx_g   dh'/dx_o   1 - f   dh'/dc'
//   GRU    dh'/dx_r   dh'/dx_z   dh'/dx_n   dh'/dp_n   1 - z
struct Factors {
  float at[kMostFactors];
};

MIOPS_INLINE float Sigmoid(float x) {
  constexpr float kLargestPower = 126;
  return FastDivide(1.0f, 1.0f + Exp2(Min(x * static_cast<float>(-kLog2E), kLargestPower)));
}

// Near 0 the subtraction would cancel, so a polynomial fitted to tanh(x) / x takes over.
MIOPS_INLINE float Tanh(float x) {
  constexpr float kReachOfSeries = 0.65f;
  const float square = x * x;
  float series = -5.52861484e-03f;
  series = series * square + 2.04832987e-02f;
  series = series * square - 5.36929626e-02f;
  series = series * square + 1.33308997e-01f;
  series = series * square - 3.33332629e-01f;
  const float far = ::copysignf(1 - 2 * Sigmoid(-2 * ::fabsf(x)), x);
  return Select(::fabsf(x) < kReachOfSeries, series * square * x + x, far);
}

// Advances the carry. A GRU's fourth bias is its recurrent one.
MIOPS_INLINE Factors StepForward(Cell cell, Carry& carry, const Gates& x, const Gates& bias,
                                 const Gates& p) {
  const auto sum = [&](int gate) { return x.at[gate] + bias.at[gate] + p.at[gate]; };
  const Carry before = carry;
  if (cell == Cell::kLstm) {
    const float i = Sigmoid(sum(0)), f = Sigmoid(sum(1)), g = Tanh(sum(2)), o = Sigmoid(sum(3));
    carry.c = f * before.c + i * g;
    const float tanh_c = Tanh(carry.c);
    carry.h = o * tanh_c;
    return {g * i * (1 - i), before.c * f * (1 - f),   i * (1 - g * g), carry.h * (1 - o),
            1 - f,           o * (1 - tanh_c * tanh_c)};
  }
  const float r = Sigmoid(sum(0)), z = Sigmoid(sum(1));
  const float recurrent = p.at[2] + bias.at[3];
  const float n = Tanh(x.at[2] + bias.at[2] + r * recurrent);
  carry.h = (1 - z) * n + z * before.h;
  const float by_n = (1 - z) * (1 - n * n);
  return {by_n * recurrent * r * (1 - r), (before.h - n) * z * (1 - z), by_n, by_n * r, 1 - z, 0};
}

struct GateGradients {
  Gates x, p;
};

// Takes the carry's gradient back by a step, but for the part that goes through W.
MIOPS_INLINE GateGradients StepBackward(Cell cell, Carry& gradient, const Factors& factors) {
  const float* by = factors.at;
  const float dh = gradient.h;
  if (cell == Cell::kLstm) {
    const float dc = gradient.c + dh * by[5];
    gradient = {.c = dc - dc * by[4], .h = 0};
    const Gates dx = {dc * by[0], dc * by[1], dc * by[2], dh * by[3]};
    return {dx, dx};
  }
  gradient.h = dh - dh * by[4];
  return {{dh * by[0], dh * by[1], dh * by[2], 0}, {dh * by[0], dh * by[1], dh * by[3], 0}};
}

}  // namespace miops::recurrent
