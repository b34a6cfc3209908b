#pragma once

#include "kernels/expr/arithmetic.hpp"
#include "kernels/expr/op.hpp"

// Runs a score or mask function for one pair, with no compiler. src/ops/attention/simt/program.hpp writes the programs.
namespace warpfit::kernels {

/// So many values fit the stack that the driver gives every thread anyway.
inline constexpr int kRegisters = 96;

/// In the order of `expr::Element`.
enum class Stored : u8 { boolean, uint8, int8, int16, int32, int64, fp16, bf16, fp32, fp64 };

/// `a`, `b` and `c` are an instruction's operands.
enum class Step : u8 {
  stop,
  constant,      ///< `bits`
  clamp,         ///< a, as an index into an axis of size `bits`
  offset,        ///< a * `bits` + b
  load,          ///< Element a of the tensor at address `bits`.
  select,        ///< b if a, and otherwise c
  integer_call,  ///< `op` of integers or booleans
  real_call,     ///< `op` of reals
  give_value,    ///< a
  give_slope,    ///< a
  train,         ///< Sum `bits` + a gets the gradient times b, unless `bits` is negative.
};

struct alignas(16) Instruction {
  Step step;
  expr::Op op;
  Stored stored;
  u8 result;
  u8 a;
  u8 b;
  u8 c;
  bool immediate;  ///< `bits` stands for b.
  i64 bits;
};

/// An integer or boolean as it is, and a real as its bits.
using Register = i64;

/// These start in the registers that their `expr::Op`s number.
struct FunctionInputs {
  float score;
  int batch;
  int head;
  int query;
  int key;
};
inline constexpr int kInputRegisters = 5;

struct FunctionOutputs {
  Register value;
  float slope;
};

WARPFIT_PORTABLE Register to_register(float value) { return bits_of(value); }
WARPFIT_PORTABLE Register to_register(bool value) { return value ? 1 : 0; }
WARPFIT_PORTABLE Register to_register(i64 value) { return value; }
WARPFIT_PORTABLE float real_in(Register value) { return float_from_bits(static_cast<u32>(value)); }

#define WARPFIT_INTERPRET_ONE(name) \
  case expr::Op::name:              \
    return to_register(name(a));
#define WARPFIT_INTERPRET_TWO(name) \
  case expr::Op::name:              \
    return to_register(name(a, b));

WARPFIT_PORTABLE Register call(expr::Op op, i64 a, i64 b) {
  using namespace expr::math;
  switch (op) {
    WARPFIT_EXPR_UNARY(WARPFIT_INTERPRET_ONE)
    WARPFIT_EXPR_BINARY(WARPFIT_INTERPRET_TWO)
    WARPFIT_EXPR_BITWISE(WARPFIT_INTERPRET_TWO)
    WARPFIT_EXPR_COMPARISONS(WARPFIT_INTERPRET_TWO)
    WARPFIT_INTERPRET_ONE(to_real)
    default:  // A boolean is already as wide as an integer.
      return a;
  }
}

WARPFIT_PORTABLE Register call(expr::Op op, float a, float b) {
  using namespace expr::math;
  switch (op) {
    WARPFIT_EXPR_UNARY(WARPFIT_INTERPRET_ONE)
    WARPFIT_EXPR_REAL_UNARY(WARPFIT_INTERPRET_ONE)
    WARPFIT_EXPR_BINARY(WARPFIT_INTERPRET_TWO)
    WARPFIT_EXPR_COMPARISONS(WARPFIT_INTERPRET_TWO)
    default:
      return to_integer(a);
  }
}

#undef WARPFIT_INTERPRET_ONE
#undef WARPFIT_INTERPRET_TWO

template <class T>
WARPFIT_PORTABLE T element_at(i64 address, i64 index) {
  return read<T>(reinterpret_cast<const T*>(address) + index);
}

WARPFIT_PORTABLE Register load_element(Stored stored, i64 address, i64 index) {
  switch (stored) {
    case Stored::boolean:
      return to_register(element_at<u8>(address, index) != 0);
    case Stored::uint8:
      return element_at<u8>(address, index);
    case Stored::int8:
      return element_at<signed char>(address, index);
    case Stored::int16:
      return element_at<short>(address, index);
    case Stored::int32:
      return element_at<int>(address, index);
    case Stored::int64:
      return element_at<i64>(address, index);
    case Stored::fp16:
      return to_register(from_fp16(element_at<u16>(address, index)));
    case Stored::bf16:
      return to_register(from_bf16(element_at<u16>(address, index)));
    case Stored::fp32:
      return to_register(element_at<float>(address, index));
    default:
      return to_register(static_cast<float>(element_at<double>(address, index)));
  }
}

/// Calls `train(sum, slope)` for each captured element that has a gradient.
template <class Train>
WARPFIT_PORTABLE FunctionOutputs interpret(const Instruction* program, const FunctionInputs& in, const Train& train) {
  Register registers[kRegisters];
  registers[static_cast<int>(expr::Op::score)] = to_register(in.score);
  registers[static_cast<int>(expr::Op::batch)] = in.batch;
  registers[static_cast<int>(expr::Op::head)] = in.head;
  registers[static_cast<int>(expr::Op::query)] = in.query;
  registers[static_cast<int>(expr::Op::key)] = in.key;
  FunctionOutputs out{};
  for (Instruction next = *program; next.step != Step::stop;) {
    const Instruction now = next;
    next = *++program;
    const Register a = registers[now.a];
    const Register b = now.immediate ? now.bits : registers[now.b];
    Register& result = registers[now.result];
    switch (now.step) {
      case Step::constant:
        result = now.bits;
        break;
      case Step::clamp:
        result = expr::math::clamp_index(a, now.bits);
        break;
      case Step::offset:
        result = (a * now.bits) + b;
        break;
      case Step::load:
        result = load_element(now.stored, now.bits, a);
        break;
      case Step::select:
        result = expr::math::where(a != 0, b, registers[now.c]);
        break;
      case Step::integer_call:
        result = call(now.op, a, b);
        break;
      case Step::real_call:
        result = call(now.op, real_in(a), real_in(b));
        break;
      case Step::give_value:
        out.value = a;
        break;
      case Step::give_slope:
        out.slope = real_in(a);
        break;
      default:
        if (now.bits >= 0) train(now.bits + a, real_in(b));
    }
  }
  return out;
}

}  // namespace warpfit::kernels
