import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.ChannelHandler;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.nio.NioEventLoopGroup;
import io.netty.channel.socket.nio.NioServerSocketChannel;
import java.util.concurrent.TimeUnit;

/**
 * An echo server on Netty, with one boss and one worker, that stops gracefully on SIGTERM.
 *
 * <p>Usage: {@code NettyEcho PORT QUIET_PERIOD_MS TIMEOUT_MS echo|repost}. With {@code repost} the
 * worker also runs a task that posts itself. The transport is NIO, because Debian's package lacks
 * the library of the native one.
 */
public final class NettyEcho {
    @ChannelHandler.Sharable
    private static final class Echo extends ChannelInboundHandlerAdapter {
        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            context.write(message, context.voidPromise());
        }

        @Override
        public void channelReadComplete(ChannelHandlerContext context) {
            context.flush();
        }

        @Override
        public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
            context.close();
        }
    }

    private static void repost(EventLoopGroup loops) {
        loops.execute(() -> repost(loops));
    }

    public static void main(String[] arguments) throws InterruptedException {
        int port = Integer.parseInt(arguments[0]);
        long quietPeriodMs = Long.parseLong(arguments[1]);
        long timeoutMs = Long.parseLong(arguments[2]);
        EventLoopGroup boss = new NioEventLoopGroup(1);
        EventLoopGroup worker = new NioEventLoopGroup(1);

        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            boss.shutdownGracefully(quietPeriodMs, timeoutMs, TimeUnit.MILLISECONDS);
            worker.shutdownGracefully(quietPeriodMs, timeoutMs, TimeUnit.MILLISECONDS);
            boss.terminationFuture().awaitUninterruptibly();
            worker.terminationFuture().awaitUninterruptibly();
        }));
        if (arguments[3].equals("repost")) {
            repost(worker);
        }
        new ServerBootstrap()
                .group(boss, worker)
                .channel(NioServerSocketChannel.class)
                .childOption(ChannelOption.TCP_NODELAY, true)
                .childHandler(new Echo())
                .bind("127.0.0.1", port)
                .sync();
    }
}
