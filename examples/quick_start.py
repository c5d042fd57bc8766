"""The three core operators."""

import paddle

import paddle_numerics as pn

x = paddle.to_tensor([0.0, -0.0, 2.0], stop_gradient=False)
y = paddle.to_tensor([0.0, 0.5, 0.5], stop_gradient=False)

print("x * log(y)  ", (x * paddle.log(y)).tolist())
result = pn.xlogy(x, y)
print("xlogy       ", result.tolist())
result.sum().backward()
print("  d/dx      ", x.grad.tolist())
print("  d/dy      ", y.grad.tolist())

print("signbit     ", pn.signbit(x).tolist())
print("nextafter   ", pn.nextafter(x, -1).tolist())
print("  in float16", pn.nextafter(x.astype("float16"), -1).tolist())
