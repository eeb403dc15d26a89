#include "plait/exec/cuda/libraries/cudnn/convolution_graph.h"

#include <vector>

#include "plait/graph/core/fail.h"

namespace plait::internal::cuda {
namespace {

// cuDNN names the same attributes differently for each direction.
struct Direction {
  cudnnBackendDescriptorType_t kind;
  Descriptor::Name input, weight, output, geometry, alpha, beta;
};

Direction direction(ConvolutionResult computes) {
  switch (computes) {
    case ConvolutionResult::output:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
    case ConvolutionResult::input:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
    case ConvolutionResult::weight:
      return {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
              CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};
  }
  fail_internal("unknown convolution direction");
}

// cuDNN guesses the layout from the order of the strides, so a size-1 axis too gets the stride that
// it would have if it were longer.
std::vector<int64_t> channels_last_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  int64_t stride = shape[1];
  for (size_t axis = shape.size() - 1; axis >= 2; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  strides[0] = stride;
  return strides;
}

cudnnDataType_t data_type(DType dtype) {
  if (dtype == f32) return CUDNN_DATA_FLOAT;
  return dtype == f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

Descriptor describe_tensor(int64_t id, DType dtype, const Shape& shape) {
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(dtype));
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, channels_last_strides(shape));
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{256});
  return tensor;
}

// There is no attribute for groups: cuDNN divides the input's channels by the weight's.
Descriptor describe_geometry(const Convolution& convolution) {
  Descriptor geometry(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  geometry.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT);
  geometry.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION);
  geometry.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(convolution.stride));
  geometry.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, convolution.stride);
  geometry.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, convolution.padding);
  geometry.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, convolution.padding);
  geometry.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, convolution.dilation);
  return geometry;
}

// cuDNN refuses a malformed convolution just as it does an unsupported one, which would hide the
// mistake behind a slow fallback.
bool is_well_formed(const Convolution& c) {
  const size_t axes = c.stride.size();
  if ((axes != 2 && axes != 3) || c.padding.size() != axes || c.dilation.size() != axes ||
      c.input.size() != axes + 2 || c.weight.size() != axes + 2 || c.output.size() != axes + 2) {
    return false;
  }
  for (size_t i = 0; i < axes; ++i) {
    const int64_t window = (c.weight[i + 2] - 1) * c.dilation[i] + 1;
    const int64_t slack = c.input[i + 2] + 2 * c.padding[i] - window;
    if (c.stride[i] < 1 || slack < 0 || c.output[i + 2] != slack / c.stride[i] + 1) return false;
  }
  return (c.dtype == f32 || is_half(c.dtype)) && c.groups >= 1 && c.output[0] == c.input[0] &&
         c.input[1] == c.weight[1] * c.groups && c.output[1] == c.weight[0] &&
         c.weight[0] % c.groups == 0;
}

}  // namespace

std::optional<Descriptor> convolution_graph(cudnnHandle_t handle, const Convolution& convolution) {
  const DType dtype = convolution.dtype;
  if (!is_well_formed(convolution)) {
    fail_internal("a malformed convolution reached cuDNN: input ",
                  to_string(TensorType{dtype, convolution.input}), ", weight ",
                  to_string(TensorType{dtype, convolution.weight}), ", output ",
                  to_string(TensorType{dtype, convolution.output}));
  }
  Descriptor input = describe_tensor(0, dtype, convolution.input);
  Descriptor weight = describe_tensor(1, dtype, convolution.weight);
  Descriptor output = describe_tensor(2, dtype, convolution.output);
  Descriptor geometry = describe_geometry(convolution);
  for (Descriptor* part : {&input, &weight, &output, &geometry}) {
    if (!part->try_finalize()) return std::nullopt;
  }

  const Direction names = direction(convolution.computes);
  Descriptor operation(names.kind);
  operation.set(names.input, input);
  operation.set(names.weight, weight);
  operation.set(names.output, output);
  operation.set(names.geometry, geometry);
  operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0f);
  operation.set(names.beta, CUDNN_TYPE_FLOAT, 0.0f);
  if (!operation.try_finalize()) return std::nullopt;

  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  if (!graph.try_finalize()) return std::nullopt;
  return graph;
}

}  // namespace plait::internal::cuda
