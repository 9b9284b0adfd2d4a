import tensorflow as tf
from tensorflow.python.client import device_lib


def total_bytes():
    return next(d.memory_limit for d in device_lib.list_local_devices() if d.device_type == "GPU")


def allocate(size):
    with tf.device("GPU:0"):
        tf.reduce_sum(tf.ones((size >> 20, 1 << 18))).numpy()


def is_out_of_memory(error):
    return isinstance(error, tf.errors.ResourceExhaustedError)


def multiply():
    with tf.device("GPU:0"):
        square = tf.reshape(tf.linspace(0.0, 1.0, 1 << 20), (1024, 1024))
        return [tf.reduce_mean(square @ square).numpy()]
